"""JSON as typed values. What does not fit its type raises `ValueError`."""

import dataclasses
import types
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

Kind = TypeVar("Kind")
PLAIN: dict[Any, tuple[type, ...]] = {str: (str,), bool: (bool,), int: (int,), float: (int, float)}


def structured(kind: type[Kind], value: Any) -> Kind:
    return cast(Kind, _structured(kind, value))


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def _structured(kind: Any, value: Any) -> Any:
    if kind is Any:
        return value
    if kind in PLAIN and isinstance(value, PLAIN[kind]) and (kind is bool) == isinstance(value, bool):
        require(not isinstance(value, int) or abs(value) < 2**63, "a number is too large")
        return value
    origin = get_origin(kind)
    parts = get_args(kind)
    if origin is types.UnionType:
        return None if value is None else _structured(parts[0], value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and isinstance(value, dict):
        hints, needed = _fields(kind)
        require(needed <= value.keys() <= hints.keys(), f"it has the wrong fields for its {kind.__name__.lower()}")
        return kind(**{name: _structured(hints[name], field) for name, field in value.items()})
    if origin in (dict, Mapping) and isinstance(value, dict):
        return {key: _structured(parts[1], item) for key, item in value.items()}
    if origin in (list, Sequence) and isinstance(value, list | tuple):
        return [_structured(parts[0], item) for item in value]
    if origin is tuple and isinstance(value, list | tuple) and (parts[-1] is ... or len(parts) == len(value)):
        return tuple(_structured(parts[0 if parts[-1] is ... else place], item) for place, item in enumerate(value))
    raise ValueError("a field holds the wrong kind of value")


@cache
def _fields(kind: Any) -> tuple[dict[str, Any], set[str]]:
    """The type of each that is public, and those that have no default."""
    hints = {name: hint for name, hint in get_type_hints(kind).items() if not name.startswith("_")}
    return hints, {field.name for field in dataclasses.fields(kind) if field.default is field.default_factory}
