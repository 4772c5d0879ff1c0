"""The errors that writing or loading a state raises."""


class StateFormatError(ValueError):
    """A state does not match the schema of its format, or holds a class that is not defined."""


class NewerFormatError(StateFormatError):
    """A later version of olos wrote the state."""
