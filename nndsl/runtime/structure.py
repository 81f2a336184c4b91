"""JSON as typed values. What does not fit its type raises `ValueError`."""

import dataclasses
import types
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, cast, get_args, get_origin, get_type_hints

Kind = TypeVar("Kind")


def structured(kind: type[Kind], value: Any) -> Kind:
    return cast(Kind, _structured(kind, value))


def _structured(kind: Any, value: Any) -> Any:
    origin, parts = get_origin(kind), get_args(kind)
    if kind is Any or type(value) is kind or (kind is float and type(value) is int and abs(value) < 2**63):
        return value
    if origin is types.UnionType:
        return None if value is None else _structured(parts[0], value)
    if isinstance(kind, type) and dataclasses.is_dataclass(kind) and type(value) is dict:
        hints = get_type_hints(kind)
        return kind(**{name: _structured(hints[name], field) for name, field in value.items()})
    if origin in (dict, Mapping) and type(value) is dict:
        return {key: _structured(parts[1], item) for key, item in value.items()}
    if origin in (list, Sequence) and type(value) in (list, tuple):
        return [_structured(parts[0], item) for item in value]
    if origin is tuple and type(value) in (list, tuple):
        kinds = parts[:1] * len(value) if parts[-1] is ... else parts
        return tuple(_structured(*pair) for pair in zip(kinds, value, strict=True))
    raise ValueError(f"{type(value).__name__} where {kind} belongs")
