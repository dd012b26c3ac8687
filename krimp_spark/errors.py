"""The errors that users are meant to read."""


class InputError(Exception):
    """The input or the settings cannot be used. The message names the cause and the remedy."""


class TooLittleData(InputError):
    """The input is sound, but holds nothing for this job to work on."""


class OutputDiskFull(InputError):
    """There is no room to write the result."""


class StoreError(InputError):
    """An object store has refused a request, or could not be reached."""


class ObjectChanged(StoreError):
    """An object is no longer the one that was listed, or exists where it was to be written only if absent."""


def check_row_count(found: int, expected: int, what: str) -> None:
    """Fail unless a job accounts for every row. `what` completes the phrase "12 ...", as in "rows were written"."""
    if found != expected:
        raise InputError(
            f"{found:,} {what}, where {expected:,} were expected. The input may have changed while it was read. "
            "Run again on input that stays as it is; cache a DataFrame that gives other rows each time."
        )
