"""Finds the layers that are ONNX's `RNN`, `LSTM` or `GRU`, by their equations and their loops."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import TensorProto

from nndsl.graph.ir import Cell, Connection, Layer, Signal
from nndsl.graph.styles.unitwise import OneToOne
from nndsl.graph.terms import Read, Term
from nndsl.onnx.exporting.arrows import dense
from nndsl.onnx.exporting.builder import Value
from nndsl.onnx.exporting.network import Network, rank_of
from nndsl.onnx.exporting.patterns import Bound, Pattern, definition, matches
from nndsl.onnx.exporting.steps import Whole
from nndsl.onnx.exporting.styles import is_matrix
from nndsl.tensor.program import Array

OUT = Read("value", "out")
MEMORY: Pattern = ("+", ("*", ("sigmoid", "f"), "c@1"), ("*", ("sigmoid", "i"), ("tanh", "g")))
SHOWN: Pattern = ("*", ("sigmoid", "o"), ("tanh", "c"))
UPDATED: Pattern = ("+", ("*", ("-", 1.0, ("sigmoid", "z")), ("tanh", "n")), ("*", ("sigmoid", "z"), "out@1"))
RESET_AFTER: Pattern = ("+", "n.feed", ("*", ("sigmoid", "r"), "looped"))
RESET_BEFORE: Pattern = ("*", ("sigmoid", "r"), "out@1")
PEEPHOLE_DELAYS = (1, 0, 1)  # of i, o and f


@dataclass(frozen=True)
class Standard:
    """`gates` are ports, in ONNX's order. `looped` has, for each, the term that its loop reads and how long ago."""

    operator: str
    gates: tuple[str, ...]
    looped: tuple[tuple[Term, int], ...]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    memory: Term | None = None
    loop_bias: str | None = None


def standard_cell(frame: Whole, layer: Layer) -> Value | None:
    """The layer's `out` from one operator, if there is one for it. The layer is in no cycle but its own."""
    if rank_of(layer) != 1 or None in (layer.shape or ()) or any(layer.cell.starts.values()):
        return None
    for form in _forms(layer.cell):
        if loops := _loop_weights(frame.network, layer, form):
            return _operator(frame, layer, form, *loops)
    return None


def _forms(cell: Cell) -> Iterator[Standard]:
    previous = definition(OUT, cell), 1

    def ports(bound: Bound, *names: str) -> tuple[str, ...]:
        """Empty unless each name is a port of its own."""
        terms = [definition(bound[name], cell) for name in names]
        found = tuple(x.name for x in terms if isinstance(x, Read) and x == Read("port", x.name))
        return found if len(set(found)) == len(names) else ()

    def is_past_of(past: Term, present: Term) -> bool:
        x = definition(past, cell)
        is_past = isinstance(x, Read) and x == Read("value", x.name, 1)
        return isinstance(x, Read) and is_past and definition(Read("value", x.name), cell) == definition(present, cell)

    for function in ("tanh", "relu", "sigmoid"):
        for bound in matches((function, "x"), OUT, cell):
            if gates := ports(bound, "x"):
                yield Standard("RNN", gates, (previous,), {"activations": [function.capitalize()]})
    for shown in matches(SHOWN, OUT, cell):
        for bound in matches(MEMORY, shown["c"], cell, shown):
            if (gates := ports(bound, *"iofg")) and is_past_of(bound["c@1"], bound["c"]):
                yield Standard("LSTM", gates, (previous,) * 4, memory=definition(bound["c"], cell))
    for updated in (bound for bound in matches(UPDATED, OUT, cell) if is_past_of(bound["out@1"], OUT)):
        for gated in cell.values.values():
            for bound in matches(RESET_BEFORE, gated, cell, updated):
                if gates := ports(bound, *"zrn"):
                    yield Standard("GRU", gates, (previous, previous, (definition(gated, cell), 0)))
        for bound in matches(RESET_AFTER, updated["n"], cell, updated):
            if not isinstance(feed := definition(bound["n.feed"], cell), Read) or feed != Read("feed", feed.name):
                continue
            gates = ports({**bound, "n": Read("port", feed.name)}, *"zrn")
            loop, after = {"n.loop": Read("loop", feed.name)}, {"linear_before_reset": 1}
            if gates and any(matches("n.loop", bound["looped"], cell, loop)):
                yield Standard("GRU", gates, (previous,) * 3, after)
            for inner in matches(("+", "n.loop", "bias"), bound["looped"], cell, loop):
                if gates and isinstance(bias := definition(inner["bias"], cell), Read) and bias.kind == "param":
                    yield Standard("GRU", gates, (previous,) * 3, after, loop_bias=bias.name)


def _loop_weights(network: Network, layer: Layer, form: Standard) -> tuple[Array, Array] | None:
    """The operator's R and P, or None if the layer has a loop that it has no place for."""
    (size,) = layer.sizes
    matrices, peepholes = [], np.zeros((len(PEEPHOLE_DELAYS), size))
    for number, port in enumerate(form.gates):
        loops = []
        for c in network.reaching[Signal(layer.name, "loop", port)]:
            arrow, read = network.arrow(c, port), (definition(Read("value", c.value), layer.cell), c.delay)
            if read == form.looped[number] and is_matrix(arrow):
                loops.append(dense(arrow.weight))
            elif isinstance(c.style, OneToOne) and (read[0], (c.delay,)) == (form.memory, PEEPHOLE_DELAYS[number:][:1]):
                peepholes[number] += arrow.weight
            else:
                return None
        matrices.append(sum(loops, np.zeros((size, size))))
    return np.concatenate(matrices), peepholes


def _operator(frame: Whole, layer: Layer, form: Standard, loops: Array, peepholes: Array) -> Value:
    build, lengths, (size,) = frame.build, frame.timeline.lengths, layer.sizes
    x, feeds, biases = _through_weights(frame, layer, form) or _summed_before(frame, layer, form)
    loop_biases = np.zeros_like(biases)
    if form.loop_bias:
        loop_biases[-size:] = frame.network.weights[layer.weight_key(form.loop_bias)]
    weights = {"W": feeds, "R": loops, "B": np.concatenate([biases, loop_biases])}
    inputs = [build.constant(weight[None], f"{layer.name}.{name}") for name, weight in weights.items()]
    if lengths or peepholes.any():
        inputs.append(build("Cast", lengths, to=TensorProto.INT32) if lengths else "")
    if peepholes.any():
        inputs += ["", "", build.constant(peepholes.reshape(1, -1), f"{layer.name}.P")]
    settings = {"hidden_size": size, "direction": "reverse" if layer.backward else "forward", **form.attributes}
    steps = build(form.operator, build("Transpose", x, perm=[1, 0, 2]), *inputs, **settings)
    return Value(build("Transpose", build("Squeeze", steps, [1]), perm=[1, 0, 2]), 2, 1)


def _through_weights(frame: Whole, layer: Layer, form: Standard) -> tuple[str, Array, Array] | None:
    """The operator's X, W and B: the sources side by side, where each comes through a matrix."""
    build, network, (size,) = frame.build, frame.network, layer.sizes
    width = len(form.gates) * size
    blocks: dict[Connection, Array] = {}
    for number, port in enumerate(form.gates):
        for c in network.reaching[Signal(layer.name, "feed", port)]:
            if not is_matrix(arrow := network.arrow(c, port)):
                return None
            block = blocks.setdefault(c, np.zeros((width, arrow.weight.shape[1])))
            block[number * size : (number + 1) * size] = dense(arrow.weight)
    sources = [frame.source(c) for c in blocks]
    if layer.is_input or not blocks:
        return None
    tensors = []
    for x, block in zip(sources, blocks.values(), strict=True):
        if x.tokens and block.shape[1] > width:
            return None
        one_hot = x.tokens and build("Gather", np.eye(block.shape[1]), x.tokens)
        tensors.append(one_hot or frame.timeline.at_every_step(build.flattened(x)).name)
    biases = [np.zeros(size) if (bias := network.bias(layer, port)) is None else bias for port in form.gates]
    return _joined(frame, tensors), np.concatenate(list(blocks.values()), 1), np.concatenate(biases)


def _summed_before(frame: Whole, layer: Layer, form: Standard) -> tuple[str, Array, Array]:
    """The operator's X, W and B: the sums at the gates, passed through as they are."""
    sums = [frame.value(Signal(layer.name, "feed", port)).name for port in form.gates]
    width = len(sums) * layer.sizes[0]
    return _joined(frame, sums), np.eye(width), np.zeros(width)


def _joined(frame: Whole, tensors: list[str]) -> str:
    return frame.build("Concat", *tensors, axis=-1) if len(tensors) > 1 else tensors[0]
