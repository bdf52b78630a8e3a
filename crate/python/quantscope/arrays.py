"""Arrays to and from the core, in NumPy's formats. NumPy is imported late, so that the command starts without it."""

import io
import zipfile
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    import numpy as np

Array: TypeAlias = "np.ndarray[Any, Any]"


def is_array(value: object) -> bool:
    return hasattr(value, "__array__")


def as_array(value: Any) -> Array:
    import numpy as np

    # A PyTorch tensor may be on a GPU or have a gradient, and NumPy has no bfloat16.
    if hasattr(value, "detach") and hasattr(value, "is_floating_point"):
        value = value.detach().cpu()
        value = value.float() if value.is_floating_point() and value.element_size() < 4 else value
    return np.asarray(value)


def is_numeric(array: Array) -> bool:
    return array.dtype.kind in "biuf"


def to_npy(array: Array) -> bytes:
    import numpy as np

    file = io.BytesIO()
    np.save(file, np.asarray(array, order="C"), allow_pickle=False)
    return file.getvalue()


def to_npz(arrays: Mapping[str, Array]) -> bytes:
    """`numpy.savez` takes the names as keywords, of which it has some itself."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), to_npy(array))
    return file.getvalue()


def from_npy(npy: bytes) -> Array:
    import numpy as np

    return np.lib.format.read_array(io.BytesIO(npy))
