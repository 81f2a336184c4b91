"""RNN, LSTM and GRU. Each direction is a layer: a standard cell, or one written out if it differs from those."""

from collections.abc import Iterator, Sequence

import numpy as np

from nndsl.onnx.importing.elementwise import FORMULAS
from nndsl.onnx.importing.net import Arrow, Layer, Port, Refusal
from nndsl.onnx.importing.node import Node, Value, translates
from nndsl.onnx.importing.tracing import RAW, View
from nndsl.tensor.program import Array

GATES = {"RNN": "x", "LSTM": "iofg", "GRU": "zrn"}
"""Our ports, in the order of ONNX's rows."""
USUAL = {"RNN": ["Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"]}
ACTIVATIONS = ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus", "HardSigmoid", "LeakyRelu", "Elu")
STATES = {"out": 5, "c": 6}
"""The input that gives each value's start."""

# `{0}`, `{1}` and `{2}` are the activations.
EQUATIONS = {
    "recurrent": ["out = {0:x}"],
    "lstm": ["c = {0:f} * previous_c + {0:i} * {1:g}", "out = {0:o} * {2:c}"],
    "gru": [
        "param loop_bias = 0",
        "reset = n.feed + {0:r} * (n.loop + loop_bias)",
        "out = (1 - {0:z}) * {1:reset} + {0:z} * previous_out",
    ],
    "reset_first_gru": ["gated = {0:r} * previous_out", "out = (1 - {0:z}) * {1:n} + {0:z} * previous_out"],
}
PEEPHOLES = {"i": "previous_c", "o": "c", "f": "previous_c"}


class _Activation(str):
    """A formula of `{0}`. In an equation, `{0:x}` applies it to `x`."""

    def __format__(self, argument: str) -> str:
        return self.replace("{0}", argument)


@translates(*GATES)
def _recurrent(node: Node) -> list[View]:
    x, tracer, batch_first = node.view(), node.tracer, node.only("layout", 0, 1)
    node.only("clip", None), node.only("input_forget", 0)
    direction = node.only("direction", "forward", "reverse", "bidirectional")
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    rows = tracer.rows(x.ids.swapaxes(0, batch_first), [2])
    lengths = _lengths(node)
    in_order = np.add.outer(np.arange(1, tracer.steps + 1) * tracer.batch * (tracer.steps > 1), np.arange(tracer.batch))
    flipped = not np.array_equal(rows.codes, in_order)
    if flipped and (lengths or not np.array_equal(rows.codes[::-1], in_order)):
        raise Refusal("its steps are not those of the input, or its rows not those of the batch")
    tracer.lengths.add(lengths)
    layers = [
        _direction(node, rows.table[0], number, backward != flipped, activations)
        for number, (backward, activations) in enumerate(
            zip(backwards, _activations(node, len(backwards)), strict=True)
        )
    ]
    steps = rows.ids(np.stack([tracer.units(layer) for layer in layers])[None])
    results = [steps.swapaxes(0, 1) if batch_first else steps.swapaxes(1, 2)]
    for value in list(STATES)[: 1 + (node.operator == "LSTM")]:
        ends = np.stack([tracer.units(tracer.at_end(layer, layer.backward, value)) for layer in layers])
        results.append((ends[:, None] << tracer.bits | np.arange(tracer.batch)[:, None]).swapaxes(0, batch_first))
    return [View(ids, x.dtype) for ids in results]


def _direction(node: Node, table: Array, number: int, backward: bool, activations: Sequence[_Activation]) -> Layer:
    tracer, gates = node.tracer, GATES[node.operator]
    feed, loop = (node.constant(position)[number] for position in (1, 2))
    width = loop.shape[1]
    if (feed.shape, len(loop)) != ((len(loop), len(table)), node.attribute("hidden_size", width) * len(gates)):
        raise Refusal("its weights do not fit its input or its `hidden_size`")
    cell = {"RNN": "recurrent", "LSTM": "lstm", "GRU": "gru"}[node.operator]
    if cell == "gru" and not node.attribute("linear_before_reset", 0):
        cell = "reset_first_gru"
    layer = Layer((width,), backward=backward, timed=tracer.steps > 1, purpose=node.operator.lower())
    biases = np.zeros((2, len(gates), width)) if node.constant(3) is None else node.constant(3)[number]
    biases = biases.reshape(2, len(gates), width).astype(float)
    if cell == "gru":
        layer.params["loop_bias"], biases[1, -1] = biases[1, -1].copy(), 0
    for n, gate in enumerate(gates):
        own = slice(n * width, (n + 1) * width)
        bias = None if node.constant(3) is None else biases[:, n].sum(0)
        layer.ports[gate] = Port(tracer.weighted(table, feed[own], "full") or [], bias)
        layer.loops["full", gate] = loop[own]
    peepholes = node.constant(7) is not None and node.constant(7).any()
    for n, gate in enumerate(PEEPHOLES if peepholes else ()):
        layer.loops["one_to_one", gate] = node.constant(7)[number].reshape(3, width)[n]
    states = list(STATES)[: 1 + (cell == "lstm")]
    for value in states:
        _start(node, layer, f"first_{value}", node.given(STATES[value]), number)
    started = [value for value in states if f"first_{value}" in layer.ports | layer.params]
    layer.cell = "peephole_lstm" if peepholes else cell
    is_usual = list(activations) == [FORMULAS[name][0] for name in USUAL[node.operator]]
    if cell == "recurrent" and not started and (name := activations[0].removesuffix("({0})")).isidentifier():
        layer.arguments = [name] * (not is_usual)
    elif started or not is_usual:
        layer.cell += "_with_state" if started else "_variant"
        layer.definition = "\n".join(_lines(layer, cell, states, started, activations))
    return tracer.add(layer)


def _lines(layer: Layer, cell: str, states: list[str], started: list[str], functions: Sequence[str]) -> Iterator[str]:
    yield f"ports {', '.join(layer.ports)}"
    for style, gate in layer.loops:
        if style == "full":
            yield f"loop {'gated' if (cell, gate) == ('reset_first_gru', 'n') else 'previous_out'} -> {gate}"
        else:
            yield f"loop {PEEPHOLES[gate]} -[one_to_one]-> {gate}"
    yield from (f"param first_{value} = 0" for value in started if f"first_{value}" in layer.params)
    yield from ["begun = 1"] * bool(started)
    for value in states:
        yield f"previous_{value} = " + (
            f"where(begun@1, {value}@1, first_{value})" if value in started else f"{value}@1"
        )
    yield from (equation.format(*functions) for equation in EQUATIONS[cell])
    yield "draw blue" + {"recurrent": "", "lstm": " circle"}.get(cell, " triangle")


def _start(node: Node, layer: Layer, name: str, state: Value | None, number: int) -> None:
    """A start comes through a port of that name, or is a `param`, or is 0."""
    tracer, axis = node.tracer, node.attribute("layout", 0)
    if isinstance(state, View):
        rows = tracer.rows(state.ids.take(number, axis), [1])
        if not np.array_equal(rows.codes, np.arange(tracer.batch)):
            raise Refusal("its state does not have one row for each sequence")
        source = tracer.layer_of(rows.table[0])
        if source in tracer.taken and tracer.taken[source][0].size > source.size:
            source.name, source.purpose = "", name
        layer.ports[name] = Port([Arrow(source)])
    elif state is not None and state.any():
        values = state.take(number, axis)
        if (values != values[0]).any():
            raise Refusal("its constant state differs between rows of the batch")
        layer.params[name] = values[0]


def _lengths(node: Node) -> Layer | None:
    """The input that gives them."""
    tracer, lengths = node.tracer, node.given(4)
    if not isinstance(lengths, View):
        if lengths is not None and ((lengths != tracer.steps).any() or (node.free[1] and not node.from_shape[4])):
            raise Refusal("its lengths are constants")
        return None
    rows = tracer.rows(lengths.ids, [])
    raw, _ = next(tracer.owners(rows.table), (None, None))
    if raw is None or raw.cell != RAW or raw.size > 1 or not np.array_equal(rows.codes, np.arange(tracer.batch)):
        raise Refusal("its lengths are not an input of the model")
    return raw


def _activations(node: Node, directions: int) -> list[list[_Activation]]:
    usual, found = USUAL[node.operator], []
    given = {name: node.attribute(f"activation_{name}", []) for name in ("alpha", "beta")}
    for name in node.attribute("activations", usual * directions):
        if name not in ACTIVATIONS:
            raise Refusal(f"it has the activation {name!r}")
        formula, defaults = FORMULAS[name]
        settings = {key: given[key].pop(0) if given[key] else default for key, default in defaults.items()}
        found.append(_Activation(("({})" if name == "Softsign" else "{}").format(formula.format("{0}", **settings))))
    if any(given.values()):
        raise Refusal("it has more values in `activation_alpha` or `activation_beta` than its activations take")
    return [found[n * len(usual) : (n + 1) * len(usual)] for n in range(directions)]
