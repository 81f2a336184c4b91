"""A `Model` as an ONNX file."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import onnx
from onnx import helper

from nndsl.errors import ZooError
from nndsl.files import PathLike, check_writable, write_whole, written_whole
from nndsl.graph.ir import Graph, Layer, Signal
from nndsl.graph.responses import is_random
from nndsl.lower.programs import needed_for
from nndsl.lower.upward import settled_layers
from nndsl.onnx.exporting.builder import FLOAT, WHOLE, Builder, Names, initializers
from nndsl.onnx.exporting.codings import in_own_coding
from nndsl.onnx.exporting.forward import forward
from nndsl.onnx.exporting.layouts import Layouts, declared, declared_edge
from nndsl.onnx.exporting.network import Network
from nndsl.onnx.exporting.preparation import Units, element_of
from nndsl.onnx.exporting.timeline import Timeline
from nndsl.runtime.edges import Edge
from nndsl.runtime.preparation import Preparation
from nndsl.runtime.reading import Reading, reading
from nndsl.tensor.program import Array

if TYPE_CHECKING:
    from nndsl.runtime.model import Model

OPSET, IR_VERSION = 20, 9
LARGEST_WEIGHTS = 2_000_000_000  # bytes; a protobuf message ends at 2 GiB, so more go into a file of their own
PAGE = 4096  # runtimes map external data into memory, which takes offsets of whole pages
LENGTHS = "lengths"


def export(model: Model, path: PathLike, lengths: bool = False, read: str | Sequence[str] | None = None) -> None:
    """What `Model.to_onnx` does."""
    storage, edges = model.weights.storage, model.edges
    graph, wanted = storage.directed, reading(storage.graph, [layer.name for layer in storage.graph.inputs], read)
    inputs = _inputs(storage.graph, graph, [layer for layer, _ in wanted.values])
    scaling = model.preparation.scaling
    if edges:
        taken = [declared_edge(replace(edge, dtype="uint8") if edge.pixels else edge) for edge in edges.inputs]
    else:
        taken = [declared(x.name, x, True, element_of(scaling.get(x.name))) for x in inputs]
    packing = edges.outputs if edges and read is None else ()
    build = Builder(names := Names({x.name for x in taken}))
    results = [
        names.fresh(f"{name}.out" if name in names.taken else name)
        for name in [edge.name for edge in packing] or wanted.names
    ]

    layouts = Layouts(build, graph, [_from_pixels(build, edge) for edge in edges.inputs] if edges else ())
    data, given_lengths = layouts.unpacked() or {x.name: x.name for x in inputs}, layouts.lengths
    if lengths and not given_lengths:
        taken.append(_lengths(graph, names))
        given_lengths = LENGTHS
    timeline = Timeline(build, data[inputs[0].name], given_lengths)
    found = _results(model, graph, timeline, {x.name: data[x.name] for x in inputs}, wanted)

    given = []
    for number, name in enumerate(results):
        if packing:
            build.publish(layouts.packed(packing[number], found), name)
            given.append(declared_edge(replace(packing[number], name=name)))
        else:
            build.publish(found[wanted.names[number]], name)
            layer, value = wanted.values[number]
            element = element_of(scaling.get(layer) if value == "out" else None)
            given.append(declared(name, graph.layers[layer], False, element))
    _write(path, graph, model.preparation, build, taken, given)


def _from_pixels(build: Builder, edge: Edge) -> Edge:
    """An input that has a scaling takes 8-bit pixels. The edge that is returned names them, once they are scaled."""
    if not edge.pixels:
        return edge
    centre, spread = edge.pixel_scaling
    scaled = build("Div", build("Sub", build("Cast", edge.name, to=FLOAT), centre), spread)
    return replace(edge, name=scaled, dtype="float32")


def _recoded(model: Model, build: Builder, name: str, given: str) -> str:
    engine = model.engine
    if not engine.graph.group_of(name) or name in model.preparation.scaling:
        return given
    return in_own_coding(build, engine.graph.layers[name], given, engine.codings.get(name), engine.reads_by_row(name))


def _results(
    model: Model, graph: Graph, timeline: Timeline, data: Mapping[str, str], wanted: Reading
) -> dict[str, str]:
    units = Units(model.preparation.scaling, timeline)
    arriving = {
        name: units.taken(graph.layers[name], _recoded(model, timeline.build, name, tensor))
        for name, tensor in data.items()
    }
    signals = [Signal(layer, "value", value) for layer, value in wanted.values]
    frame = forward(Network(graph, dict(model.weights), timeline, arriving), signals)
    return {
        name: units.given_back(graph.layers[signal.layer], signal.name, frame.value(signal))
        for name, signal in zip(wanted.names, signals, strict=True)
    }


def _lengths(graph: Graph, names: Names) -> onnx.ValueInfoProto:
    if not graph.sequential:
        raise ZooError("this network has no time, so it takes no `lengths`")
    if names.fresh(LENGTHS) != LENGTHS:
        raise ZooError(f"another input or output has the name `{LENGTHS}`", hint="rename that layer")
    return helper.make_tensor_value_info(LENGTHS, WHOLE, ["batch"])


def _inputs(original: Graph, graph: Graph, results: Sequence[str]) -> list[Layer]:
    """Those that the results need; or all, if those only need to know how many rows there are."""
    needed = needed_for(graph, results, ())
    visible = {name for group in original.groups for name in group.visible}
    settling = (needed & settled_layers(original)) | (visible & set(results))
    for layer in original.layers.values():
        if layer.name in settling:
            group = original.group_of(layer.name)
            hint = f"its upward pass can be: read `{group.hidden[-1]}`" if group and group.is_stack else None
            raise ZooError(f"`{layer.name}` must settle, so it cannot be exported", layer.span, hint)
    inputs = [graph.layers[layer.name] for layer in original.inputs]
    if not inputs:
        drawn = "".join(
            [f", and `{x.name}` draws random numbers" for x in graph.layers.values() if is_random(x.cell)][:1]
        )
        raise ZooError(f"`{graph.name}` cannot be exported: it has no input{drawn}")
    return [layer for layer in inputs if layer.name in needed] or inputs


def _write(
    path: PathLike,
    graph: Graph,
    preparation: Preparation,
    build: Builder,
    inputs: Sequence[onnx.ValueInfoProto],
    outputs: Sequence[onnx.ValueInfoProto],
) -> None:
    nodes, foreign = build.written(output.name for output in outputs)
    constants = {name: build.names.constants[name] for name in foreign if name in build.names.constants}
    is_large = sum(array.nbytes for array in constants.values()) > LARGEST_WEIGHTS
    external = {name: array for name, array in constants.items() if is_large and array.nbytes >= PAGE}
    tensors = initializers(build.names, (name for name in constants if name not in external))
    tensors += _written_beside(path, external) if external else []
    body = helper.make_graph(nodes, graph.name, inputs, outputs, tensors, graph.title)
    opsets = [helper.make_opsetid("", OPSET)]
    file = helper.make_model(body, opset_imports=opsets, ir_version=IR_VERSION, producer_name="nndsl")
    recorded = {"classes": preparation.classes, "vocabulary": preparation.vocabulary, "columns": preparation.columns}
    helper.set_model_props(file, {name: json.dumps(value) for name, value in recorded.items() if value})
    write_whole(path, file.SerializeToString(deterministic=True))


def _written_beside(path: PathLike, arrays: Mapping[str, Array]) -> list[onnx.TensorProto]:
    """Writes the arrays to `PATH.data`, as ONNX's external data, and gives the tensors that point there."""
    check_writable(path)
    beside = Path(f"{os.fspath(path)}.data")
    tensors = []
    with written_whole(beside) as file:
        for name, array in arrays.items():
            file.write(bytes(-file.tell() % PAGE))
            tensor = onnx.TensorProto(name=name, dims=array.shape, data_location=onnx.TensorProto.EXTERNAL)
            tensor.data_type = helper.np_dtype_to_tensor_dtype(array.dtype)
            for key, value in {"location": beside.name, "offset": file.tell(), "length": array.nbytes}.items():
                tensor.external_data.add(key=key, value=str(value))
            file.write(array.astype(array.dtype.newbyteorder("<"), copy=False).data)
            tensors.append(tensor)
    return tensors
