"""JSON with its fields as attributes."""

import functools
import types
from typing import TYPE_CHECKING, Any, get_args, get_origin, get_type_hints


def _converted(value: Any, hint: Any) -> Any:
    """A field that JSON leaves out is None, or else empty, false or zero."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is types.UnionType:
        return None if value is None else _converted(value, arguments[0])
    if origin is list:
        return [_converted(item, arguments[0]) for item in value or []]
    if origin is dict:
        return {key: _converted(item, arguments[1]) for key, item in (value or {}).items()}
    if hint is Any:
        return value
    # This also reads "inf" and "nan".
    return hint() if value is None else hint(value)


class Record:
    """A subclass declares its fields. Each is converted when it is first read, since a report may be large."""

    def __init__(self, fields: dict[str, Any] | None = None) -> None:
        self._json = fields or {}

    @classmethod
    @functools.cache
    def _fields(cls) -> dict[str, Any]:
        return get_type_hints(cls)

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            if name not in self._fields():
                raise AttributeError(f"{type(self).__name__} has no field {name!r}", name=name, obj=self)
            # A field whose name is a keyword ends in an underscore.
            value = self.__dict__[name] = _converted(self._json.get(name.rstrip("_")), self._fields()[name])
            return value

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self._fields()})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self._json == other._json

    def __repr__(self) -> str:
        shown = (f"{name}={getattr(self, name)!r}" for name in self._present())
        return f"{type(self).__name__}({', '.join(shown)})"

    def _present(self) -> list[str]:
        return [name for name in self._fields() if name.rstrip("_") in self._json]

    def _flattened(self, prefix: str = "") -> dict[str, Any]:
        """For a table's row, with names like `own.sqnr_db`."""
        row: dict[str, Any] = {}
        for name in self._present():
            value = getattr(self, name)
            if isinstance(value, Record):
                row |= value._flattened(f"{prefix}{name}.")
            elif isinstance(value, dict):
                row |= {f"{prefix}{name}.{key}": item for key, item in value.items()}
            else:
                row[prefix + name] = value
        return row
