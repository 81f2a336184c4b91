"""Exports a network as an ONNX file, by lowering it to a tensor program and translating that."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from onnx import helper

from nndsl.errors import ZooError
from nndsl.files import PathLike
from nndsl.graph.activations import is_random
from nndsl.graph.ir import Graph, Layer, settled_layers
from nndsl.lower.programs import needed_for
from nndsl.onnx.exporting import boundary
from nndsl.onnx.exporting.builder import INT64, GraphBuilder
from nndsl.onnx.exporting.lowering import ExportLowering
from nndsl.onnx.exporting.primitives import ExportedProgram, Translator
from nndsl.onnx.exporting.scans import translate_program
from nndsl.runtime.engine import Engine
from nndsl.runtime.fetches import Fetches, fetches_for
from nndsl.runtime.inputs.edges import Edges
from nndsl.runtime.inputs.preparation import Preparation, Scaling
from nndsl.tensor.program import Output

LENGTHS_INPUT = "lengths"


def export(model: Any, path: PathLike, lengths: bool, read: str | Sequence[str] | None) -> None:  # transitional
    write_onnx(path, model.engine, model.preparation, model.edges, lengths, read)


def write_onnx(
    path: PathLike,
    engine: Engine,
    preparation: Preparation,
    edges: Edges | None,
    lengths: bool,
    read: str | Sequence[str] | None,
) -> None:
    """Writes what a call computes, with the `engine`'s weights and codings. `edges` are those of an imported model."""
    graph = engine.weights.storage.directed
    scaling = preparation.scaling
    wanted = fetches_for(engine.graph, [layer.name for layer in engine.graph.inputs], read)
    layers = _input_layers(engine.graph, graph, [layer for layer, _ in wanted.values])
    if edges:
        inputs = [boundary.declared_edge(edge.name, edge) for edge in edges.inputs]
    else:
        inputs = [boundary.declared(layer.name, layer, True, scaling.get(layer.name)) for layer in layers]
    build = GraphBuilder(x.name for x in inputs)
    packing = edges.outputs if edges and read is None else ()
    names = [edge.name for edge in packing] or wanted.names
    names = [build.fresh(f"{name}.out" if name in build.taken else name) for name in names]

    adapter = boundary.EdgeAdapter(build, graph, edges.inputs if edges else ())
    unpacked = adapter.unpacked()
    data = {layer.name: unpacked.get(layer.name, layer.name) for layer in layers}
    given_lengths = adapter.lengths
    if lengths and not given_lengths:
        if not graph.sequential:
            raise ZooError("this network has no time, so it takes no `lengths`")
        if (given_lengths := build.fresh(LENGTHS_INPUT)) != LENGTHS_INPUT:
            raise ZooError(f"another input or output has the name `{LENGTHS_INPUT}`", hint="rename that layer")
        inputs.append(helper.make_tensor_value_info(LENGTHS_INPUT, INT64, ["batch"]))
    results = _results(build, engine, scaling, data, given_lengths, wanted)

    outputs = []
    for number, name in enumerate(names):
        if packing:
            build.add("Identity", [adapter.packed(packing[number], results)], [name])
            outputs.append(boundary.declared_edge(name, packing[number]))
        else:
            build.add("Identity", [results[wanted.names[number]]], [name])
            layer, value = wanted.values[number]
            outputs.append(
                boundary.declared(name, graph.layers[layer], False, scaling.get(layer) if value == "out" else None)
            )
    recorded = {"classes": preparation.classes, "vocabulary": preparation.vocabulary, "columns": preparation.columns}
    metadata = {name: json.dumps(value) for name, value in recorded.items() if value}
    build.save(path, helper.make_graph([], graph.name, inputs, outputs, doc_string=graph.title), metadata)


def _results(
    build: GraphBuilder,
    engine: Engine,
    scaling: Mapping[str, Scaling],
    data: dict[str, str],
    lengths: str | None,
    wanted: Fetches,
) -> dict[str, str]:
    """The tensor for each name that is read. Both the `data` and the results are in the data's own units."""
    for name, x in data.items():
        if name in scaling:
            data[name] = boundary.scaled(build, x, scaling[name])
        elif engine.graph.group_of(name):
            coding = engine.codings.get(name)
            data[name] = boundary.in_own_coding(build, engine.graph.layers[name], x, coding, engine.reads_by_row(name))
    lowering = ExportLowering(engine.weights.storage, ragged=bool(lengths))
    lowering.run(needed_for(lowering.graph, [layer for layer, _ in wanted.values], ()))
    tensors = [lowering.outward(lowering.graph.layers[layer], value) for layer, value in wanted.values]
    program = lowering.build.program({name: Output(x, ()) for name, x in zip(wanted.names, tensors, strict=True)})
    translator = Translator(build, ExportedProgram(lowering, program, engine.weights.store.read, data, lengths))
    translate_program(translator)
    results = {}
    for name, (layer, value), tensor in zip(wanted.names, wanted.values, tensors, strict=True):
        result = translator.value(tensor, lowering.shapes[layer][1:])
        if units := scaling.get(layer) if value == "out" else None:
            result = result.named(boundary.unscaled(build, result.name, units))
        results[name] = translator.masked(result, build.constant(0, boundary.outer_dtype(units))).name
    return results


def _input_layers(original: Graph, directed: Graph, results: Sequence[str]) -> list[Layer]:
    """Those that the results need; or all, if those only need to know how many rows there are."""
    needed = needed_for(directed, results, ())
    visible = {name for group in original.groups for name in group.visible}
    settling = (needed & settled_layers(original)) | (visible & set(results))
    for layer in original.layers.values():
        if layer.name in settling:
            group = original.group_of(layer.name)
            hint = f"its upward pass can be: read `{group.hidden[-1]}`" if group and group.is_stack else None
            raise ZooError(f"`{layer.name}` must settle, so it cannot be exported", layer.span, hint)
    inputs = [directed.layers[layer.name] for layer in original.inputs]
    if not inputs:
        drawing = (f", and `{x.name}` draws random numbers" for x in directed.layers.values() if is_random(x.cell))
        raise ZooError(f"`{directed.name}` cannot be exported: it has no input{next(drawing, '')}")
    return [layer for layer in inputs if layer.name in needed] or inputs
