"""Makes ONNX nodes. Equal ones are made once, and only what the outputs need is written."""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from nndsl.errors import ZooError
from nndsl.tensor.program import Array

FLOAT, WHOLE = TensorProto.FLOAT, TensorProto.INT64

Operand = str | float | int | Sequence[int] | Array
"""The name of a tensor, or a constant. Python's numbers become float32 and int64."""


@dataclass(frozen=True)
class Value:
    """A tensor of `lead` axes of batch and time, then `rank` axes of a layer's shape.

    Unless it is `whole`, it only broadcasts to that. `tokens` are the numbers of which it is the one-hot form.
    """

    name: str
    lead: int
    rank: int
    whole: bool = True
    tokens: str | None = None

    def named(self, name: str, rank: int | None = None) -> Value:
        return Value(name, self.lead, rank or self.rank, self.whole)


@dataclass(frozen=True, eq=False)
class Node:
    operator: str
    inputs: tuple[str, ...]
    output: str
    attributes: Mapping[str, Any]


@dataclass
class Names:
    """What a graph shares with the bodies of its scans. New names begin with the `layer` that is being written."""

    taken: set[str]
    layer: str = "edge"
    counts: Counter[str] = field(default_factory=Counter)
    constants: dict[str, Array] = field(default_factory=dict)
    by_content: dict[tuple[object, ...], str] = field(default_factory=dict)

    def fresh(self, wanted: str) -> str:
        name = wanted
        while name in self.taken:
            self.counts[wanted] += 1
            name = f"{wanted}_{self.counts[wanted]}"
        self.taken.add(name)
        return name

    def local(self, wanted: str) -> str:
        return self.fresh(f"{self.layer}/{wanted}")


class Builder:
    def __init__(self, names: Names) -> None:
        self.names = names
        self.makers: dict[str, Node | Scan | ZooError] = {}
        self._made: dict[tuple[str, tuple[str, ...], str], str] = {}

    def __call__(self, operator: str, *operands: Operand, **attributes: Any) -> str:
        inputs = tuple(x if isinstance(x, str) else self.constant(x) for x in operands)
        key = operator, inputs, repr(attributes)
        if key not in self._made:
            name = self._made[key] = self.names.local(operator)
            self.makers[name] = Node(operator, inputs, name, attributes)
        return self._made[key]

    def constant(self, values: Any, name: str | None = None, *, exact: bool = False) -> str:
        """In float32 or int64; if `exact`, in its own type."""
        array = np.asarray(values)
        array = np.asarray(array, array.dtype if exact else np.float32 if array.dtype.kind == "f" else np.int64, "C")
        key = array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).digest()
        if key not in self.names.by_content:
            self.names.by_content[key] = self.names.fresh(name) if name else self.names.local("constant")
            self.names.constants[self.names.by_content[key]] = array
        return self.names.by_content[key]

    def refused(self, error: ZooError) -> str:
        """A tensor that cannot be written. It raises the error only if an output turns out to need it."""
        name = self.names.local("refused")
        self.makers[name] = error
        return name

    def publish(self, tensor: str, name: str) -> None:
        self.makers[name] = Node("Identity", (tensor,), name, {})

    def widened(self, tensor: str, axes: int) -> str:
        """With so many more axes of size 1 at its end."""
        return self("Unsqueeze", tensor, list(range(-axes, 0))) if axes else tensor

    def reshaped(self, x: Value, sizes: Sequence[int]) -> Value:
        return x.named(self("Reshape", x.name, [*[0] * x.lead, *sizes]), len(sizes))

    def flattened(self, x: Value) -> Value:
        if x.rank == 1:
            return x
        return x.named(self("Flatten", x.name), 1) if x.lead == 1 else self.reshaped(x, [-1])

    def written(self, outputs: Iterable[str]) -> tuple[list[onnx.NodeProto], list[str]]:
        """The nodes that the outputs need, each after its inputs, and the names that those read from elsewhere."""
        nodes, foreign = [], dict[str, None]()
        seen: set[Node | Scan] = set()
        stack: list[str | onnx.NodeProto] = list(outputs)[::-1]
        while stack:
            item = stack.pop()
            if not isinstance(item, str):
                nodes.append(item)
            elif (maker := self.makers.get(item)) is None:
                foreign[item] = None
            elif isinstance(maker, ZooError):
                raise maker
            elif maker not in seen:
                seen.add(maker)
                node, needs = maker.written() if isinstance(maker, Scan) else _written(maker)
                stack += [node, *reversed(needs)]
        return nodes, list(foreign)


def _written(node: Node) -> tuple[onnx.NodeProto, Sequence[str]]:
    return helper.make_node(node.operator, node.inputs, [node.output], node.output, **node.attributes), node.inputs


class Scan:
    """A loop over the time axis. It stays open to more inputs, states and outputs until it is written."""

    def __init__(self, outer: Builder) -> None:
        self.outer, self.body, self.name = outer, Builder(outer.names), outer.names.local("Scan")
        self.clock: str | None = None
        """The input that counts the steps, should the body read no other."""
        self._types: dict[str, tuple[int, int]] = {}
        self._inputs: dict[str, str] = {}
        self._starts: dict[str, str] = {}
        self._outputs: dict[str, tuple[str, str]] = {}
        self._next: dict[str, str] = {}

    def each(self, series: str, rank: int, element: int = FLOAT) -> str:
        """One step of an outer tensor, with `rank` axes."""
        if series not in self._inputs:
            self._inputs[series] = self._declared("step", rank, element)
        return self._inputs[series]

    def state(self, start: str, rank: int) -> str:
        """What the step before gave to `carry`."""
        name = self._declared("state", rank)
        self._starts[name] = start
        return name

    def carry(self, state: str, tensor: str) -> None:
        self._next[state] = self._declared("next", self._types[state][1])
        self.body.publish(tensor, self._next[state])

    def gathered(self, tensor: str, rank: int) -> str:
        """A tensor of the body, with `rank` axes, at all steps."""
        if tensor not in self._outputs:
            inner, outer = self._outputs[tensor] = self._declared("result", rank), self.outer.names.local("steps")
            self.body.publish(tensor, inner)
            self.outer.makers[outer] = self
        return self._outputs[tensor][1]

    def written(self) -> tuple[onnx.NodeProto, Sequence[str]]:
        results, gathered = zip(*self._outputs.values(), strict=True)
        states: list[str] = []
        while True:
            outputs = [*(self._next[state] for state in states), *results]
            nodes, foreign = self.body.written(outputs)
            if not (more := [name for name in foreign if name in self._starts and name not in states]):
                break
            states += more
        read = {outer: inner for outer, inner in self._inputs.items() if inner in foreign}
        read = read or {outer: inner for outer, inner in self._inputs.items() if inner == self.clock}
        body = helper.make_graph(nodes, self.name, self._typed([*states, *read.values()]), self._typed(outputs))
        inputs = [*(self._starts[state] for state in states), *read]
        node = helper.make_node(
            "Scan",
            inputs,
            [*(self.outer.names.fresh(f"{state}_final") for state in states), *gathered],
            self.name,
            body=body,
            num_scan_inputs=len(read),
            scan_input_axes=[1] * len(read),
            scan_output_axes=[1] * len(results),
        )
        return node, [*inputs, *(name for name in foreign if name not in self._types)]

    def _declared(self, kind: str, rank: int, element: int = FLOAT) -> str:
        name = self.outer.names.local(kind)
        self._types[name] = element, rank
        return name

    def _typed(self, names: Sequence[str]) -> list[onnx.ValueInfoProto]:
        return [helper.make_tensor_value_info(x, self._types[x][0], [None] * self._types[x][1]) for x in names]


def initializers(names: Names, used: Iterable[str]) -> list[TensorProto]:
    return [numpy_helper.from_array(names.constants[name], name) for name in used if name in names.constants]
