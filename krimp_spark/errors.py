"""The one error that users are meant to read."""


class InputError(Exception):
    """The input or the settings cannot be used. The message names the cause and the remedy."""
