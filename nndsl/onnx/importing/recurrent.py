"""The converter for RNN, LSTM and GRU. Each direction is a layer: of a standard cell, or else of a declared one."""

from collections.abc import Iterator

import numpy as np

from nndsl.onnx.importing.elementwise import FORMULAS
from nndsl.onnx.importing.ir import DraftArrow, DraftClock, DraftLayer, DraftPort, Unsupported
from nndsl.onnx.importing.node import OnnxNode, OnnxValue, converts
from nndsl.onnx.importing.timing import along_first_axis
from nndsl.onnx.importing.tracing import RAW, TAG_BITS, Strategy, Traced
from nndsl.tensor.program import Array

GATES = {"RNN": "x", "LSTM": "iofg", "GRU": "zrn"}  # the cell's ports, in the order of ONNX's rows
CELLS = {"RNN": "recurrent", "LSTM": "lstm", "GRU": "gru"}
DEFAULT_ACTIVATIONS = {"RNN": ["Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"]}
ACTIVATIONS = ("Relu", "Tanh", "Sigmoid", "Softsign", "Softplus", "HardSigmoid", "LeakyRelu", "Elu")
STATES = {"RNN": ["out"], "LSTM": ["out", "c"], "GRU": ["out"]}
FEED, LOOP, BIAS, LENGTHS, FIRST_STATE, _, PEEPHOLE = range(1, 8)  # the positions of the node's inputs

# `{0:x}` is the node's first activation applied to `x`, and so on.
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
    """A formula of `{0}`. It takes its argument from the format specifier in `EQUATIONS`."""

    def __format__(self, argument: str) -> str:
        return self.replace("{0}", argument)


@converts(*GATES)
def _recurrent(node: OnnxNode) -> list[Traced]:
    x = node.traced()
    tracer = node.tracer
    batch_first = node.one_of("layout", 0, 1)
    node.require(clip=None, input_forget=0)
    direction = node.one_of("direction", "forward", "reverse", "bidirectional")
    backwards = [False, True] if direction == "bidirectional" else [direction == "reverse"]
    x = x.moved(lambda ids: ids.swapaxes(0, batch_first))
    if (
        len(x.ids) > 1 and not tracer.clock_of(x.ids) and tracer.strategy is Strategy.SEQUENCES
    ):  # as the columns of an image are
        x = along_first_axis(tracer, x)
    factored = tracer.factor(x.ids, [2])
    clock = tracer.clock_of(x.ids)
    if clock:
        clock.check_whole()
    elif tracer.clocks:
        raise Unsupported("its input has no steps")
    lengths = _lengths(node, clock)
    in_order = tracer.all_tags(clock).T
    flipped = not np.array_equal(factored.tags, in_order)  # an earlier node has reversed time
    if flipped and (lengths or not np.array_equal(factored.tags[::-1], in_order)):
        raise Unsupported("its steps are not those of the input, or its rows not those of the batch")
    tracer.lengths.add(lengths)
    functions = _activations(node, len(backwards))
    layers = [
        _direction(node, factored.table[0], n, back != flipped, functions[n], clock) for n, back in enumerate(backwards)
    ]
    steps = factored.expand(np.stack([tracer.units(layer) for layer in layers])[None])
    results = [steps.swapaxes(0, 1) if batch_first else steps.swapaxes(1, 2)]
    for value in STATES[node.operator]:
        ends = np.stack([tracer.units(tracer.at_end(layer, layer.backward, value)) for layer in layers])
        results.append((ends[:, None] << TAG_BITS | tracer.all_tags(None)).swapaxes(0, batch_first))
    return [Traced(ids, x.dtype) for ids in results]


def _direction(
    node: OnnxNode, table: Array, number: int, backward: bool, functions: list[_Activation], clock: DraftClock | None
) -> DraftLayer:
    tracer = node.tracer
    gates = GATES[node.operator]
    feed, loop = (node.constant(position)[number] for position in (FEED, LOOP))
    width = loop.shape[1]
    if (feed.shape, len(loop)) != ((len(loop), len(table)), node.attribute("hidden_size", width) * len(gates)):
        raise Unsupported("its weights do not fit its input or its `hidden_size`")
    cell = CELLS[node.operator]
    if cell == "gru" and not node.attribute("linear_before_reset", 0):
        cell = "reset_first_gru"
    layer = DraftLayer((width,), cell=cell, backward=backward, clock=clock, purpose=node.operator.lower())
    given = node.constant(BIAS)
    biases = (np.zeros(2 * len(loop)) if given is None else given[number]).reshape(2, len(gates), width).astype(float)
    if cell == "gru":  # the one bias of the loop that cannot be added to that of the feed
        layer.params["loop_bias"] = biases[1, -1].copy()
        biases[1, -1] = 0
    for n, gate in enumerate(gates):
        own = slice(n * width, (n + 1) * width)
        bias = None if given is None else biases[:, n].sum(0)
        layer.ports[gate] = DraftPort(tracer.weighted(table, feed[own], "full"), bias)
        layer.loops["full", gate] = loop[own]
    if np.any(node.constant(PEEPHOLE, 0)):
        layer.cell = "peephole_lstm"
        for gate, weight in zip(PEEPHOLES, node.constant(PEEPHOLE)[number].reshape(3, width), strict=True):
            layer.loops["one_to_one", gate] = weight
    states = STATES[node.operator]
    for position, value in enumerate(states, FIRST_STATE):
        _initial_state(node, layer, f"first_{value}", node.input(position), number)
    started = [value for value in states if f"first_{value}" in layer.ports | layer.params]
    is_default = functions == [FORMULAS[name][0] for name in DEFAULT_ACTIVATIONS[node.operator]]
    if cell == "recurrent" and not started and (name := functions[0].removesuffix("({0})")).isidentifier():
        layer.arguments = [] if is_default else [name]
    elif started or not is_default:
        layer.cell += "_with_state" if started else "_variant"
        equations = [equation.format(*functions) for equation in EQUATIONS[cell]]
        layer.definition = "\n".join(_body(layer, cell, states, started, equations))
    return tracer.add(layer)


def _body(layer: DraftLayer, cell: str, states: list[str], started: list[str], equations: list[str]) -> Iterator[str]:
    """The lines of a declared cell. The `started` states do not begin at 0."""
    yield f"ports {', '.join(layer.ports)}"
    for style, gate in layer.loops:
        if style == "full":
            yield f"loop {'gated' if (cell, gate) == ('reset_first_gru', 'n') else 'previous_out'} -> {gate}"
        else:
            yield f"loop {PEEPHOLES[gate]} -[one_to_one]-> {gate}"
    yield from (f"param first_{value} = 0" for value in started if f"first_{value}" in layer.params)
    if started:
        yield "begun = 1"
    for value in states:
        previous = f"where(begun@1, {value}@1, first_{value})" if value in started else f"{value}@1"
        yield f"previous_{value} = {previous}"
    yield from equations
    yield "draw blue" + {"recurrent": "", "lstm": " circle"}.get(cell, " triangle")


def _initial_state(node: OnnxNode, layer: DraftLayer, name: str, state: OnnxValue | None, number: int) -> None:
    """A traced state comes in through a port of this name, and a constant one is a `param`, unless it is 0."""
    tracer = node.tracer
    axis = node.attribute("layout", 0)
    if isinstance(state, Traced):
        factored = tracer.factor(state.ids.take(number, axis), [1])
        if not np.array_equal(factored.tags, np.arange(tracer.batch)):
            raise Unsupported("its state does not have one row for each sequence")
        source = tracer.layer_of(factored.table[0])
        if source in tracer.input_slices and tracer.input_slices[source][0].size > source.size:
            source.name = ""  # one of several states that an input packs together
            source.purpose = name
        layer.ports[name] = DraftPort([DraftArrow(source)])
    elif state is not None and state.any():
        values = state.take(number, axis)
        if (values != values[0]).any():
            raise Unsupported("its constant state differs between rows of the batch")
        layer.params[name] = values[0]


def _lengths(node: OnnxNode, clock: DraftClock | None) -> DraftLayer | None:
    """The raw input that gives the sequences' lengths, if any does."""
    tracer = node.tracer
    lengths = node.input(LENGTHS)
    if not isinstance(lengths, Traced):
        steps, is_free = (clock.steps, clock.is_free) if clock else (1, False)
        if lengths is not None and ((node.constant(LENGTHS) != steps).any() or (is_free and not node.derived[LENGTHS])):
            raise Unsupported("its lengths are constants")
        return None
    factored = tracer.factor(lengths.ids, [])
    raw = tracer.first_owner(factored.table)
    if raw is None or raw.cell != RAW or raw.size > 1 or not np.array_equal(factored.tags, np.arange(tracer.batch)):
        raise Unsupported("its lengths are not an input of the model")
    if len(tracer.clocks) > 1:
        raise Unsupported("it takes lengths, and the model has several time axes")
    return raw


def _activations(node: OnnxNode, directions: int) -> list[list[_Activation]]:
    usual = DEFAULT_ACTIVATIONS[node.operator]
    found = []
    given = {name: node.attribute(f"activation_{name}", []) for name in ("alpha", "beta")}
    for name in node.attribute("activations", usual * directions):
        if name not in ACTIVATIONS:
            raise Unsupported(f"it has the activation {name!r}")
        formula, defaults = FORMULAS[name]
        settings = {key: given[key].pop(0) if given[key] else default for key, default in defaults.items()}
        formula = formula.format("{0}", **settings)
        found.append(_Activation(f"({formula})" if name == "Softsign" else formula))
    if any(given.values()):
        raise Unsupported("it has more values in `activation_alpha` or `activation_beta` than its activations take")
    return [found[n * len(usual) : (n + 1) * len(usual)] for n in range(directions)]
