"""One ONNX node as its translation sees it. It notes which attributes were read, so that none is passed over."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from nndsl.onnx.importing.net import Refusal
from nndsl.onnx.importing.tracing import Tracer, View
from nndsl.tensor.program import Array

Value = View | Array
FLOATS = (np.dtype(np.float32), np.dtype(np.float64))


@dataclass
class Node:
    """`from_shape` tells which inputs were worked out from a shape. `free` is whether batch and time are free."""

    proto: onnx.NodeProto
    opset: int
    inputs: list[Value | None]
    tracer: Tracer
    from_shape: list[bool]
    free: tuple[bool, bool]

    def __post_init__(self) -> None:
        self.unread = {attribute.name: attribute for attribute in self.proto.attribute}

    @property
    def operator(self) -> str:
        return self.proto.op_type

    def attribute(self, name: str, default: Any = None) -> Any:
        self.unread.pop(name, None)
        found = [onnx.helper.get_attribute_value(item) for item in self.proto.attribute if item.name == name]
        return _decoded(found[0]) if found else default

    def only(self, name: str, *allowed: object) -> Any:
        """An attribute that can have few values here; the first is its default."""
        if (value := self.attribute(name, allowed[0])) not in allowed:
            raise Refusal(f"it has `{name}` = {value!r}")
        return value

    def given(self, position: int) -> Value | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def view(self, position: int = 0) -> View:
        if not isinstance(value := self.given(position), View):
            raise Refusal(f"its input {position} is a constant, and another is not")
        if value.dtype not in FLOATS:
            raise Refusal(f"it computes in {value.dtype}")
        return value

    def constant(self, position: int, default: Any = None) -> Any:
        if isinstance(value := self.given(position), View):
            raise Refusal(f"its input {self.proto.input[position]!r} is not a constant")
        return default if value is None else value

    def setting(self, name: str, position: int, default: Any = None) -> Any:
        """What was an attribute in early opsets, and is an input in later ones."""
        value = self.constant(position)
        return self.attribute(name, default) if value is None else value.tolist()

    def evaluated(self, inputs: Sequence[Array | None]) -> list[Array]:
        """By ONNX's own reference implementation, which reads all the attributes, unless that has a known fault."""
        if (evaluation := EVALUATIONS.get(self.operator)) and (found := self._by_numpy(evaluation, inputs)) is not None:
            return [found]
        self.unread.clear()
        proto = onnx.NodeProto()
        proto.CopyFrom(self.proto)
        proto.input[:] = [f"in{n}" if name else "" for n, name in enumerate(proto.input)]
        proto.output[:] = [f"out{n}" for n in range(len(proto.output))]
        feeds = {name: value for name, value in zip(proto.input, inputs, strict=True) if name}
        taken, given = ([onnx.ValueInfoProto(name=name) for name in names] for names in (feeds, proto.output))
        try:
            graph = onnx.helper.make_graph([proto], "node", taken, given)
            with np.errstate(all="ignore"):
                return list(map(np.asarray, ReferenceEvaluator(graph, opsets={"": self.opset}).run(None, feeds)))
        except Exception as error:  # it raises all kinds
            raise Refusal(f"it cannot be evaluated: {str(error.__cause__ or error).splitlines()[0]}") from None

    def _by_numpy(self, evaluation: Evaluation, inputs: Sequence[Array | None]) -> Array | None:
        assert inputs[0] is not None
        try:
            return evaluation(self, inputs[0])
        except (ValueError, IndexError, TypeError) as error:
            raise Refusal(f"it cannot be evaluated: {error}") from None


Evaluation = Callable[[Node, Array], Array | None]
"""From the first input to the one output. None leaves the node to the reference implementation."""
EVALUATIONS: dict[str, Evaluation] = {}
Translation = Callable[[Node], Value | Sequence[Value]]
TRANSLATIONS: dict[str, Translation] = {}


def translates(*operators: str) -> Callable[[Translation], Translation]:
    def register(translation: Translation) -> Translation:
        TRANSLATIONS.update(dict.fromkeys(operators, translation))
        return translation

    return register


def evaluates(*operators: str) -> Callable[[Evaluation], Evaluation]:
    def register(evaluation: Evaluation) -> Evaluation:
        EVALUATIONS.update(dict.fromkeys(operators, evaluation))
        return evaluation

    return register


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_decoded, value))
    if isinstance(value, float):
        return float(str(np.float32(value)))  # 0.2, not 0.20000000298
    return value.decode(errors="replace") if isinstance(value, bytes) else value
