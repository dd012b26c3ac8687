"""The errors that users are meant to read."""


class InputError(Exception):
    """The input or the settings cannot be used. The message names the cause and the remedy."""


class TooLittleData(InputError):
    """The input is sound, but holds nothing for this job to work on."""
