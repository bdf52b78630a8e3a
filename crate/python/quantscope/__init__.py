"""Finds where a quantized neural network loses accuracy, and repairs it."""

from ._native import VERSION
from .calls import compare, diagnose, fix, quantize, tune
from .custom import Comparator, Metric, Site
from .errors import (
    Error,
    InvalidInputError,
    MissingFileError,
    OutOfMemoryError,
    TooLargeError,
    UnsupportedError,
)
from .progress import Progress
from .report import Report, Result

__version__: str = VERSION

__all__ = [
    "Comparator",
    "Error",
    "InvalidInputError",
    "Metric",
    "MissingFileError",
    "OutOfMemoryError",
    "Progress",
    "Report",
    "Result",
    "Site",
    "TooLargeError",
    "UnsupportedError",
    "compare",
    "diagnose",
    "fix",
    "quantize",
    "tune",
]
