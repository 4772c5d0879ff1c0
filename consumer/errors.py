"""Errors that the command line prints as one line, with an exit status and no traceback."""


class OlosError(Exception):
    """A runtime failure. The message states the cause and the corrective action."""

    exit_status = 1


class UsageError(OlosError):
    """The configuration, an argument or an input file is invalid."""

    exit_status = 2
