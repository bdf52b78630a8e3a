"""Data in memory, as batches of named arrays."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from .arrays import Array, as_array, is_array, is_numeric
from .errors import InvalidInputError
from .options import Data

LABEL_KEYS = ("labels", "label", "y", "targets", "target")


class Batch(NamedTuple):
    arrays: dict[str, Array]
    """By an input's name, or by its position as `numpy.savez` names those."""
    labels: list[Any] | None = None
    """One for each row, if they were asked for and the batch has them."""


def items_of(data: Data, name: str) -> Iterator[Any]:
    """An array, a tuple or a dict is one batch."""
    if is_array(data) or isinstance(data, tuple | Mapping):
        return iter([data])
    if hasattr(data, "get_next"):
        data = iter(data.get_next, None)
    if not isinstance(data, bytes) and (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
        batches: Iterable[Any] = data
        return iter(batches)
    raise InvalidInputError(f"{name}: it is a {type(data).__name__}. Give a path, arrays, or an iterable of batches.")


def _numbers(value: Any) -> "Array | None":
    try:
        array = as_array(value)
    except (ValueError, TypeError):
        return None
    return array if is_numeric(array) else None


def _named(item: Any) -> dict[str, Any]:
    if isinstance(item, Mapping):
        return {str(key): value for key, value in item.items()}
    # A list of plain numbers is an array. A DataLoader's list of tensors is a tuple.
    is_tuple = isinstance(item, list) and any(is_array(part) or isinstance(part, Mapping) for part in item)
    if not is_tuple and not isinstance(item, tuple):
        return {"arr_0": item}
    if len(item) == 2 and isinstance(item[0], Mapping):
        return _named(item[0]) | {"labels": item[1]}
    if len(item) == 2 and isinstance(item[0], tuple | list) and all(map(is_array, item[0])):
        return _named((*item[0], item[1]))
    return {f"arr_{index}": value for index, value in enumerate(item)}


def rows_of(labels: Any) -> list[Any]:
    return list(as_array(labels) if is_array(labels) else labels)


def are_classes(labels: Any) -> bool:
    array = _numbers(labels)
    return array is not None and array.dtype.kind != "f" and array.shape[1:] in ((), (1,))


def _label_key(named: Mapping[str, Any]) -> str | None:
    last = f"arr_{len(named) - 1}"
    return last if len(named) > 1 and last in named else next((key for key in LABEL_KEYS if key in named), None)


def _split_labels(labels: Any, inputs: Iterable[Array]) -> list[Any]:
    """An item of a Dataset has no batch axis, and so one label."""
    plain = as_array(labels) if is_array(labels) else labels
    has_rows = isinstance(plain, list | tuple) or getattr(plain, "ndim", 0) > 0
    return list(plain) if has_rows and any(array.shape[:1] == (len(plain),) for array in inputs) else [plain]


def batch_of(item: Any, name: str, keeps_labels: bool) -> Batch:
    """Values that are not numbers, such as a collator's texts, can feed no input and are left out."""
    named = _named(item)
    key = _label_key(named) if keeps_labels else None
    arrays = {own: array for own, value in named.items() if (array := _numbers(value)) is not None}
    inputs = {own: array for own, array in arrays.items() if own != key}
    if not inputs:
        raise InvalidInputError(f"{name}: it is a {type(item).__name__}, with no array of numbers.")
    if key is None:
        return Batch(arrays)
    return Batch(arrays if are_classes(named[key]) else inputs, _split_labels(named[key], inputs.values()))
