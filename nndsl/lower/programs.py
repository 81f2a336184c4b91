"""The programs that run a model: inference, its loss, sampling, and long sequences in chunks."""

from collections.abc import Callable, Collection, Mapping, Sequence

from nndsl.errors import ZooError, listing
from nndsl.graph.activations import is_random
from nndsl.graph.attentions import reads_weights
from nndsl.graph.ir import Graph, Trend, flow_graph
from nndsl.graph.synapses import synapse_value
from nndsl.graph.validation import check_causal
from nndsl.lower.axes import Sizes, TimeAxis, as_output, reshaped, type_of
from nndsl.lower.forward import Forward, Mode, trend_baselines
from nndsl.lower.losses import total_loss
from nndsl.lower.variables import WeightLayout
from nndsl.tensor.bands import TimeBanded
from nndsl.tensor.builder import Builder
from nndsl.tensor.leaves import Extent, Input, Iota
from nndsl.tensor.movement import Delay
from nndsl.tensor.program import Output, Program, Tensor, reachable
from nndsl.tensor.reductions import Sum
from nndsl.tensor.rewriting import rewritten
from nndsl.tensor.scans import Scan, sequence
from nndsl.tensor.verifier import verify

LOSS = "#loss"
SERIES = "#series"


def forward_pass(
    layout: WeightLayout, mode: Mode, needed: Collection[str] | None = None, penalised: Collection[str] = ()
) -> Forward:
    """Checks that the network can run in this mode, and lowers it. See `Forward.run`."""
    if mode.streaming:
        check_causal(layout.graph)
    if mode.training:
        _check_teacher_forcing(layout.graph)
    forward = Forward(layout, mode)
    forward.run(needed, penalised)
    return forward


def verified_program(forward: Forward, outputs: dict[str, Output], updates: dict[str, Tensor] | None = None) -> Program:
    """The verified program for these outputs and updates."""
    program = forward.build.program(outputs, updates)
    if forward.mode.streaming and any(isinstance(x.primitive, Sum) and x.primitive.time for x in program.tensors):
        hint = "keep it in a `running` value"
        raise ZooError("`batch_mean` looks ahead, so this network cannot go step by step", hint=hint)
    verify(program)
    return program


def needed_for(graph: Graph, layers: Sequence[str], clamped: Collection[str]) -> set[str]:
    """The backward slice: these layers and all that feeds them, up to the clamped ones."""

    def sources(name: str) -> list[str]:
        return [*graph.networkx.predecessors(name), *(side for c in graph.arriving(name) for side in c.side_sources)]

    return reachable(layers, lambda name: () if name in clamped else sources(name))


def inference(layout: WeightLayout, mode: Mode, reads: Sequence[tuple[str, str]]) -> Program:
    """Gives the named values of the named layers, in that order."""
    forward = forward_for(layout, mode, reads)
    return verified_program(forward, read_outputs(forward, reads))


def forward_for(layout: WeightLayout, mode: Mode, reads: Sequence[tuple[str, str]]) -> Forward:
    return forward_pass(layout, mode, needed_for(layout.directed, [x for x, _ in reads], mode.clamped | mode.unfed))


def read_outputs(forward: Forward, reads: Sequence[tuple[str, str]]) -> dict[str, Output]:
    """Each of a layer's values or ports, or the weights of one of its attentions, or a value of a synapse into it."""
    outputs = {}
    for name, part in reads:
        layer = forward.graph.layers[name]
        if found := synapse_value(forward.graph, part):
            outputs[f"{name}.{part}"] = forward.synapse_value(*found)
        elif reads_weights(layer, part):
            weights = forward.attention_weights(layer, part)
            room = forward.mode.key_steps
            outputs[f"{name}.{part}"] = Output(weights, (weights.type.channels // room, room))
        else:
            value = forward.outward(layer, part) if part in layer.cell.values else forward.port(layer, part)
            outputs[f"{name}.{part}"] = as_output(value, layer.sizes_of(part))
    return outputs


def evaluation(layout: WeightLayout, mode: Mode) -> Program:
    """Gives the loss alone."""
    forward = forward_pass(layout, mode)
    return verified_program(forward, {LOSS: Output(total_loss(forward), ())})


def assessment(layout: WeightLayout, mode: Mode, loss_of: Callable[[Forward], Tensor]) -> Program:
    """Gives the loss, and the first output beside its target."""
    forward = forward_pass(layout, mode)
    loss = loss_of(forward)
    output = layout.graph.outputs[0]
    sides = {"#value": forward.value(output), "#target": forward.target(output)}
    return verified_program(
        forward, {LOSS: Output(loss, ())} | {name: as_output(x, output.sizes) for name, x in sides.items()}
    )


def _check_teacher_forcing(graph: Graph) -> None:
    """Refuses an arrow that carries a target which depends on that arrow."""
    for c in graph.connections:
        output = graph.layers[c.source]
        if not (output.target and c.teacher_forcing) or graph.layers[output.target.layer].is_input:
            continue
        if c.target in needed_for(graph, [output.target.layer], ()):
            message = f"in training this arrow carries the target `{output.target.layer}`, which itself depends on it"
            raise ZooError(message, c.span, f"make it `unforced`, or take the target of `{output.name}` from an input")


def is_chunkable(program: Program) -> bool:
    """Whether to stream a long sequence in chunks. That needs a causal program, and pays only for a recurrent one."""
    is_timed = all(output.tensor.type.time for output in program.outputs.values())
    is_causal = is_timed and all(map(_is_causal_tensor, program.tensors))
    return is_causal and any(isinstance(x, Scan) for x in sequence(program))


def as_chunked(program: Program) -> Program:
    """The same program as a stream, whose `time` goes on from chunk to chunk."""

    def rewrite(build: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        return TimeAxis(build, ragged=False, streaming=True).time if tensor.primitive == Iota("time") else None

    return rewritten(program, rewrite)


def _is_causal_tensor(tensor: Tensor) -> bool:
    match tensor.primitive:
        case Delay(steps=steps):
            return steps > 0
        case TimeBanded() | Extent(axis="time"):
            return False
    return tensor.type.time or not any(operand.type.time for operand in tensor.operands)


def latent_layers(graph: Graph) -> frozenset[str]:
    """Random layers with a penalty, as in a VAE. The penalty holds one to a prior, which it samples if unfed."""
    if graph.groups:
        return frozenset()
    return frozenset(name for name, layer in graph.layers.items() if is_random(layer.cell) and layer.cell.penalties)


def causes_of(graph: Graph, names: Collection[str]) -> set[str]:
    """These layers and all that they depend on, up to the latent ones."""
    flow = flow_graph(graph.connections)
    latent = latent_layers(graph)
    return reachable(names, lambda name: () if name in latent or name not in flow else flow.predecessors(name))


def sampled_layers(graph: Graph) -> list[str]:
    """What `sample` gives: the visible layers or else a call's results, but only those that need no data."""
    if graph.sequential:
        hint = "use `generate`" if graph.inputs else "call it: `model(steps=100)`"
        raise ZooError("this network has time, so it has no single examples to draw", hint=hint)
    visible = [name for group in graph.groups for name in group.visible]
    inputs = {layer.name for layer in graph.inputs}.difference(visible)
    needs = {name: inputs & causes_of(graph, [name]) for name in visible or [x.name for x in graph.results]}
    if names := [name for name in needs if not needs[name]]:
        return names
    hint = "it needs a `gaussian` code, a generator fed by `noise`, or a symmetric group that no input feeds"
    data = listing(sorted(set().union(*needs.values())))
    raise ZooError(f"this network has nothing to sample: all that it gives depends on data for {data}", hint=hint)


def detrending(sizes: Sizes, trend: Trend) -> Program:
    """Detrends a series, as a network with this trend does."""
    build = Builder()
    series = reshaped(build.apply(Input(SERIES, type_of((len(trend.steps),), per_step=True))), sizes)
    baseline, _ = trend_baselines(TimeAxis(build, ragged=False, streaming=False), series, trend)
    return build.program({"#deviations": as_output(series - baseline, sizes)})
