"""One ONNX node as an operator converter sees it, constant folding, and the registry of converters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from nndsl.onnx.importing.derived import Derived
from nndsl.onnx.importing.ir import Unsupported
from nndsl.onnx.importing.tracing import Traced, Tracer
from nndsl.tensor.program import Array

OnnxValue = Traced | Array  # depends on the data, or is a constant
FLOATS = (np.dtype(np.float32), np.dtype(np.float64))
F = TypeVar("F")


@dataclass
class OnnxNode:
    """An attribute that its converter leaves `unread` refuses the node, so that none is silently passed over."""

    proto: onnx.NodeProto
    opset: int
    inputs: list[OnnxValue | None]
    tracer: Tracer
    derived: list[Derived | None]  # for the inputs that were computed from a free size

    def __post_init__(self) -> None:
        self.operator = self.proto.op_type
        self._attributes = {attribute.name: attribute for attribute in self.proto.attribute}
        self.unread = list(self._attributes)

    def ignore(self, *names: str) -> None:
        self.unread = [name for name in self.unread if name not in names]

    def attribute(self, name: str, default: Any = None) -> Any:
        self.ignore(name)
        found = self._attributes.get(name)
        return default if found is None else _decoded(onnx.helper.get_attribute_value(found))

    def one_of(self, name: str, *supported: object) -> Any:
        """An attribute of which only some values are supported. The first is its default."""
        if (value := self.attribute(name, supported[0])) not in supported:
            raise Unsupported(f"it has `{name}` = {value!r}")
        return value

    def require(self, **defaults: object) -> None:
        """Attributes of which only the default is supported."""
        for name, default in defaults.items():
            self.one_of(name, default)

    def input(self, position: int) -> OnnxValue | None:
        return self.inputs[position] if position < len(self.inputs) else None

    def traced(self, position: int = 0) -> Traced:
        """An input that must be floats which depend on the data."""
        if not isinstance(value := self.input(position), Traced):
            raise Unsupported(f"its input {position} is a constant, and another is not")
        if value.dtype not in FLOATS:
            raise Unsupported(f"it computes in {value.dtype}")
        return value

    def constant(self, position: int, default: Any = None) -> Any:
        if isinstance(value := self.input(position), Traced):
            raise Unsupported(f"its input {self.proto.input[position]!r} is not a constant")
        if any(derived and derived.needs_probe for derived in self.derived[position : position + 1]):
            raise Unsupported(f"its input {self.proto.input[position]!r} depends on the batch size or the length")
        return default if value is None else value

    def setting(self, name: str, position: int, default: Any = None) -> Any:
        """What was an attribute in early opsets, and is an input in later ones."""
        value = self.constant(position)
        return self.attribute(name, default) if value is None else value.tolist()

    def evaluate(self, inputs: Sequence[Array]) -> list[Array]:
        """Runs the operator on arrays: by ONNX's reference implementation, unless `EVALUATORS` corrects that."""
        try:
            if self.operator in EVALUATORS and (result := EVALUATORS[self.operator](self, inputs[0])) is not None:
                return [result]
        except (ValueError, IndexError, TypeError) as error:
            raise Unsupported(f"it cannot be evaluated: {error}") from None
        self.unread.clear()  # the reference reads them all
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
            raise Unsupported(f"it cannot be evaluated: {str(error.__cause__ or error).splitlines()[0]}") from None


class OperatorRegistry(dict[str, F]):
    def register(self, *operators: str) -> Callable[[F], F]:
        def add(function: F) -> F:
            self.update(dict.fromkeys(operators, function))
            return function

        return add


# A converter adds a node's layers to the tracer, and gives the node's results.
CONVERTERS = OperatorRegistry[Callable[[OnnxNode], OnnxValue | Sequence[OnnxValue]]]()
converts = CONVERTERS.register
# An evaluator gives the one result from the first input, or None to leave the node to the reference after all.
EVALUATORS = OperatorRegistry[Callable[[OnnxNode, Array], Array | None]]()


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_decoded, value))
    if isinstance(value, float):
        return float(str(np.float32(value)))  # 0.2, not 0.20000000298
    return value.decode(errors="replace") if isinstance(value, bytes) else value
