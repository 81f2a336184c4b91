"""Runs imported models, which take arrays in the original's layout and images in its pixel scale."""

import copy
from argparse import Namespace
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from nndsl.cli.arguments import records
from nndsl.cli.resolve import check_destination, files_of, is_model, settle_options
from nndsl.cli.results import check_output, deliver, is_picture
from nndsl.cli.terminal import note, show_json
from nndsl.data.readers.arrays import read_arrays
from nndsl.data.readers.sources import format_of
from nndsl.data.tables.schema import Schema
from nndsl.data.writers.results import columns_of
from nndsl.errors import ZooError, listing
from nndsl.graph.ir import Graph, Layer
from nndsl.model import Model
from nndsl.runtime.inputs.edges import Edges, TensorSpec
from nndsl.runtime.inputs.pixels import WHITE, PixelDepth, PixelScaling
from nndsl.runtime.inputs.preparation import Scaling
from nndsl.tensor.program import Array


class _FileEdge(TensorSpec):
    """An input that image files feed. Floats are scaled too, since images of more than 8 bits are read as floats."""

    def values(self, array: Array) -> Array:
        return self.scaled(array)


def take_pixels(model: Model, options: Namespace, data: Path | None, weights: Path | None = None) -> None:
    """Applies `--pixels`. Image files need it, unless the model's training data showed their scale."""
    known = {*model.preparation.scaling, *Schema.of(model.preparation).ranges}
    is_unknown = weights or (is_model(options.spec) and known.isdisjoint(x.name for x in model.spec.graph.inputs))
    if model.edges:
        if options.pixels:
            model.edges = model.edges.with_pixels(options.pixels)
    elif options.pixels and not is_unknown:
        raise ZooError("`--pixels` is for a model that was imported or fitted in Python, or a spec with `--weights`")
    elif options.pixels:
        pixels = PixelScaling.of(options.pixels)
        model.preparation.whites = {}
        for layer in model.spec.graph.inputs:
            sizes = layer.shape or (len(pixels.mean), None, None)
            centre, spread = pixels.scaling(pixels.channel_axis(layer.name, sizes), len(sizes))
            if len(pixels.mean) == 1:  # for a layer of any rank
                centre = centre.reshape(())
                spread = spread.reshape(())
            model.preparation.scaling[layer.name] = Scaling(centre, spread)
    elif is_unknown and (weights or not model.preparation.whites) and _holds_images(data):
        hint = "say so with `--pixels`: imagenet, unit (0 to 1), signed (-1 to 1), raw (0 to 255), or MEAN/STD"
        source = "`--weights`" if weights else options.spec
        raise ZooError(f"{source} does not say how the pixels of {data} are to be scaled", hint=hint)


def by_layers(model: Model, data: Path | None) -> Model:
    """A view of an imported model that takes and gives arrays by layer, as others do, and still scales pixels."""
    if not model.edges:
        return model
    graph = model.spec.graph
    edge = model.edges.inputs[0]
    are_files = _holds_images(data) and edge.dtype.startswith("float")
    if data is None or graph.inputs[0].per_step or not (edge.is_image or are_files):
        return model.inner
    layer = graph.layers[edge.layers[0]]
    if are_files and not _takes_images_as_read(graph, edge):
        raise ZooError(f"this model rearranges `{edge.name}`, so it cannot learn from image files", hint="give an .npy")
    pixels = edge.pixels
    if pixels and len(pixels.mean) > 1 and len(layer.sizes) == 1:  # each unit of a flat layer is a channel
        shape = [size or 1 for size in edge.shape]
        mean, std = (edge.flattened(np.broadcast_to(part, shape)).ravel() / WHITE for part in edge.pixel_scaling)
        pixels = PixelScaling(tuple(mean.tolist()), tuple(std.tolist()))
    taking = replace(
        _edge_of(graph, layer, edge.dtype, _FileEdge if are_files else TensorSpec), is_image=True, pixels=pixels
    )
    twin = copy.copy(model)
    twin.edges = Edges((taking,), tuple(_edge_of(graph, output, edge.dtype, TensorSpec) for output in graph.results))
    return twin


def _edge_of(graph: Graph, layer: Layer, dtype: str, kind: type[TensorSpec]) -> TensorSpec:
    shape = (None, *[graph.fixed_steps.get(layer.clock or "")] * layer.per_step, *layer.sizes)
    return kind(layer.name, dtype, shape, tuple(range(len(shape))), True, layer.per_step, (layer.name,))


def _holds_images(path: Path | None) -> bool:
    return path is not None and format_of(path) == "images"


def _has_channels_last(edge: TensorSpec) -> bool:
    return len(edge.rest) == 3 and edge.rest[0] not in (1, 3, 4)


def _takes_images_as_read(graph: Graph, edge: TensorSpec) -> bool:
    """Whether the input's one layer has the reader's order, channels first, and a shape that tells the size."""
    if len(edge.layers) != 1 or edge.index is not None:
        return False
    sides = edge.rest[:2] if _has_channels_last(edge) else edge.rest[-2:]
    is_in_order = not _has_channels_last(edge) or edge.rest[2] == 1
    return is_in_order and (graph.layers[edge.layers[0]].sizes == edge.rest or len(set(sides)) == 1)


def takes_whole_arrays(model: Model, options: Namespace) -> bool:
    """Whether to call the model as the original was called. If not it runs by layers, which must keep the order."""
    if not (model.edges and options.input):
        return False
    asks_more = options.labels or options.predict or options.columns or options.ignore or options.read or options.keep
    makes_more = options.generate or settle_options(options) or is_picture(options.output) or records(options)
    edges = model.edges
    are_images = _holds_images(options.input) and len(edges.inputs) == 1 and not edges.inputs[0].has_time
    if are_images:
        is_one_output = len(edges.outputs) == 1 and edges.outputs[0].keeps_order
        runs_by_layers = is_one_output and _takes_images_as_read(model.spec.graph, edges.inputs[0])
    else:
        runs_by_layers = edges.keep_order
    are_arrays = format_of(options.input) == "arrays"
    is_plain = (are_arrays or (are_images and not runs_by_layers)) and not (asks_more or makes_more)
    if not (is_plain or runs_by_layers):
        hint = "give images, an .npy or an .npz of the inputs, and no option but `-o` with a file of numbers"
        raise ZooError(f"{options.spec} rearranges its inputs or outputs, so it only runs on arrays", hint=hint)
    return is_plain


def run_arrays(model: Model, options: Namespace) -> None:
    """Calls an imported model once, on the whole input in the original's layout."""
    assert model.edges
    inputs = model.edges.inputs
    outputs = model.edges.outputs
    if options.output:
        check_destination(options.output, [*files_of(options.spec, model.spec), options.input])
        check_output(options.output, len(outputs), is_text=False)
    files: dict[str, Path] = {}
    if _holds_images(options.input):
        from nndsl.data.readers.images import image_files

        files = image_files(options.input, note)
    arrays = _images(model.spec.graph, inputs[0], list(files.values())) if files else read_arrays(options.input)
    if len(inputs) > 1 and not isinstance(arrays, dict):
        hint = f"give an .npz with an array for each of {listing(edge.name for edge in inputs)}"
        raise ZooError(f"{options.input} holds one array, and {options.spec} takes {len(inputs)}", hint=hint)
    found = model(arrays)
    by_name = found if isinstance(found, dict) else {outputs[0].name: found}
    results = {name: np.atleast_1d(array) for name, array in by_name.items()}
    by_row = {
        e.name: np.moveaxis(results[e.name], e.axes[0], 0) if e.has_batch else results[e.name][None] for e in outputs
    }
    document: dict[str, Any] = {"rows": len(next(iter(by_row.values()))), "scores": {}, "filled": {}}
    blocks = [columns_of("file", np.array(list(files), object))] if files else []
    blocks += [columns_of(name, values) for name, values in by_row.items()]
    deliver([(results, lambda: blocks)], options.output, document if options.json else None)
    if options.json:
        show_json(document)


def _images(graph: Graph, edge: TensorSpec, files: list[Path]) -> Array:
    """Reads image files in the original's layout and scale."""
    from nndsl.data.readers.images import read_images, size_for

    is_last = _has_channels_last(edge)
    size = size_for(graph.inputs[0], files, (edge.rest[2], *edge.rest[:2]) if is_last else edge.rest)
    images = read_images(files, size, PixelDepth(), note)
    images = (np.moveaxis(images, 1, 3) if is_last else images).reshape(len(files), *edge.rest)
    if not edge.has_batch and len(files) > 1:
        raise ZooError(f"`{edge.name}` has no axis for the batch, so it takes one image at a time")
    images = (images if edge.has_batch else images[0]).transpose(np.argsort(edge.axes))
    return edge.scaled(images) if edge.dtype.startswith("float") else images
