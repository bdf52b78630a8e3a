"""Each has the message that the command would print."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .report import Report


class Error(Exception):
    report: "Report | None" = None
    """Of the layers that could be compared, if there were some."""


class InvalidInputError(Error, ValueError):
    """A model, the data or an option breaks its rules, or does not fit the others."""


class UnsupportedError(Error):
    """The input is valid, but Quantscope cannot compute it."""


class TooLargeError(Error):
    """The input is past a stated limit."""


class OutOfMemoryError(Error, MemoryError):
    """The work might succeed with more memory, or with fewer threads."""


class MissingFileError(Error, FileNotFoundError):
    """A file does not exist, or one that goes with the others was not given."""
