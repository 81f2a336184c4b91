"""Exports a network as an ONNX file, from the compiler's own tensor program.

`lowering` makes the program, and the `translator` turns its primitives into nodes of the `builder`'s graph. Cycles go
to `scans` and `recurrent`, convolutions to `spatial`, and named axes to `einsums`. `boundary` and `clocks` adapt the
file's inputs and outputs, and `state` adds those of a stream.
"""

import json
from collections.abc import Sequence

from onnx import helper

from nndsl.errors import ZooError
from nndsl.files import PathLike
from nndsl.graph.activations import is_random
from nndsl.graph.ir import Graph, Layer
from nndsl.lower.programs import needed_for
from nndsl.onnx.exporting import boundary
from nndsl.onnx.exporting.builder import INT64, GraphBuilder
from nndsl.onnx.exporting.clocks import Clock, clocked_name
from nndsl.onnx.exporting.lowering import ExportedProgram, ExportLowering
from nndsl.onnx.exporting.scans import translate_program
from nndsl.onnx.exporting.state import CarriedState, StreamLowering, streamed
from nndsl.onnx.exporting.translator import Translator
from nndsl.runtime.fetches import Fetches, fetches_for, fetches_for_stream
from nndsl.runtime.settling import check_needs_no_settling
from nndsl.runtime.state import ModelState

METADATA = ("classes", "vocabulary", "columns")  # fields of the model's `Preparation`


def export(model: ModelState, path: PathLike, lengths: bool, read: str | Sequence[str] | None, stream: bool) -> None:
    """Writes what a call of the model computes, or with `stream`, what a run of a stream does.

    An imported model keeps its original's inputs and outputs, except in a stream, which has the spec's layouts.
    """
    engine = model.engine
    if stream:
        lowering: ExportLowering = StreamLowering(layout := streamed(engine.weights.layout))
        wanted = fetches_for_stream(engine.graph, read)
    else:
        lowering = ExportLowering(layout := engine.weights.layout)
        wanted = fetches_for(engine.graph, [layer.name for layer in engine.graph.inputs], read)
    edges = None if stream else model.edges
    graph = layout.directed
    scaling = model.preparation.scaling
    layers = _input_layers(engine.graph, graph, [layer for layer, _ in wanted.values])
    if edges:
        inputs = [boundary.declared_edge(edge.name, graph, edge) for edge in edges.inputs]
    else:
        inputs = [boundary.declared(layer.name, graph, layer, None, scaling.get(layer.name)) for layer in layers]
    build = GraphBuilder(x.name for x in inputs)
    output_edges = edges.outputs if edges and read is None else ()
    names = [edge.name for edge in output_edges] or wanted.names
    names = [build.fresh(f"{name}.out" if name in build.taken else name) for name in names]

    adapter = boundary.EdgeAdapter(build, graph, edges.inputs if edges else ())
    unpacked = adapter.unpacked()
    data = {layer.name: unpacked.get(layer.name, layer.name) for layer in layers}
    given_lengths: dict[Clock, str] = {None: adapter.lengths} if adapter.lengths else {}
    # Texts come padded, and only a language model's steps are blind to the padding after them.
    reads_texts = model.preparation.tokenizer and not (stream or any(output.ahead for output in graph.outputs))
    if (lengths or reads_texts) and not given_lengths:
        given_lengths = _lengths_inputs(build, graph, _given_whole(graph, layers) if stream else layers)
        inputs += [helper.make_tensor_value_info(name, INT64, ["batch"]) for name in given_lengths.values()]
    results, state = _results(build, model, lowering, data, given_lengths, wanted)

    outputs = []
    for name, edge in zip(names, output_edges, strict=False):
        build.add("Identity", [adapter.packed(edge, results)], [name])
        outputs.append(boundary.declared_edge(name, graph, edge))
    for name, key, (layer, value) in () if output_edges else zip(names, wanted.names, wanted.values, strict=True):
        build.add("Identity", [results[key]], [name])
        units = scaling.get(layer) if value == "out" else None
        outputs.append(boundary.declared(name, graph, graph.layers[layer], value, units))
    for given, following in state.declared():
        inputs.append(given)
        outputs.append(following)
    metadata = {key: json.dumps(value) for key in METADATA if (value := getattr(model.preparation, key))}
    build.save(path, helper.make_graph([], graph.name, inputs, outputs, doc_string=graph.title), metadata)


def _given_whole(graph: Graph, inputs: Sequence[Layer]) -> list[Layer]:
    """The inputs of a stream that may have lengths: those on other clocks than its own."""
    if not (given := [layer for layer in inputs if layer.per_step and layer.name in graph.context]):
        message = "a stream takes `lengths` only for inputs on another clock, and there are none"
        raise ZooError(message, hint="leave `lengths` out: each row takes all the steps of a call")
    return given


def _lengths_inputs(build: GraphBuilder, graph: Graph, inputs: Sequence[Layer]) -> dict[Clock, str]:
    """The name of one for each clock that an input runs on."""
    names = {layer.clock: clocked_name(graph, layer.clock, "lengths") for layer in inputs if layer.per_step}
    if not names:
        subject = "no input has time, so this network" if graph.sequential else "this network has no time, so it"
        raise ZooError(f"{subject} takes no `lengths`")
    for name in names.values():
        if build.fresh(name) != name:
            raise ZooError(f"another input or output has the name `{name}`", hint="rename that layer")
    return names


def _results(
    build: GraphBuilder,
    model: ModelState,
    lowering: ExportLowering,
    data: dict[str, str],
    lengths: dict[Clock, str],
    wanted: Fetches,
) -> tuple[dict[str, str], CarriedState]:
    """The tensor for each name that is read. Both the `data` and the results are in the data's own units."""
    engine = model.engine
    scaling = model.preparation.scaling
    for name, x in data.items():
        if name in scaling:
            data[name] = boundary.scaled(build, x, scaling[name])
        elif engine.graph.group_of(name):
            coding = engine.codings.get(name)
            data[name] = boundary.in_own_coding(build, engine.graph.layers[name], x, coding, engine.reads_by_row(name))
    program = lowering.program(wanted)
    source = ExportedProgram(lowering, program, engine.weights.store.read, build, data, lengths)
    translator = Translator(build, source, CarriedState(source))
    translate_program(translator)
    results = {}
    for name, (layer, value) in zip(wanted.names, wanted.values, strict=True):
        result = translator.value(program.outputs[name].tensor, lowering.shapes[layer][1:])
        if units := scaling.get(layer) if value == "out" else None:
            result = result.named(boundary.unscaled(build, result.name, units))
        clock = lowering.layers[layer].clock_of(value)
        result = translator.masked(result, clock, build.constant(0, boundary.outer_dtype(units)))
        results[name] = translator.clocks.cropped(result, clock)
    return results, translator.state


def _input_layers(original: Graph, directed: Graph, results: Sequence[str]) -> list[Layer]:
    """The inputs that the results need, if only to tell the batch size or the steps of a clock."""
    check_needs_no_settling(original, directed, results)
    needed = needed_for(directed, results, ())
    inputs = [directed.layers[layer.name] for layer in original.inputs]
    if not inputs:
        drawing = (f", and `{x.name}` draws random numbers" for x in directed.layers.values() if is_random(x.cell))
        raise ZooError(f"`{directed.name}` cannot be exported: it has no input{next(drawing, '')}")
    targets = (target.layer for name in results if (target := directed.layers[name].target))
    needed |= {name for name in targets if directed.layers[name].trend}  # it is added back to a prediction
    chosen = [layer for layer in inputs if layer.name in needed]
    clocks = {x.clock for x in directed.layers.values() if x.per_step and x.name in needed}
    clocks -= {layer.clock for layer in chosen if layer.per_step}
    return [x for x in inputs if x.name in needed or (x.per_step and x.clock in clocks)] or inputs
