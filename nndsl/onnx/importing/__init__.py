"""Imports an ONNX file as a spec, its weights, and the edges that fit the original's arrays to it.

`reader` loads the file, and `axes` guesses the batch and time axes. The `frontend` folds constants (`folding`) and runs
the operator converters on symbolic tensors (`tracing`), which builds a draft network (`ir`). `fusion` joins its layers,
`regions` finds its blocks, and `printer` writes it.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from scipy import sparse

from nndsl.errors import Source, ZooError, counted
from nndsl.files import PathLike
from nndsl.graph.modules import load_bundle
from nndsl.graph.spec import Spec
from nndsl.onnx.importing import naming
from nndsl.onnx.importing.axes import MOST_ASSIGNMENTS, OnnxInput, assignments, inputs_of, products_of, shape_text
from nndsl.onnx.importing.frontend import STANDARD_DOMAINS, ConversionFailure, DraftEdge, Frontend
from nndsl.onnx.importing.ir import DraftClock, finite
from nndsl.onnx.importing.printer import SpecPrinter
from nndsl.onnx.importing.reader import array_of, read_model
from nndsl.onnx.importing.recurrent import GATES
from nndsl.onnx.importing.rolling import FEWEST_ITERATIONS, may_be_unrolled
from nndsl.onnx.importing.timing import PATCHES
from nndsl.onnx.importing.tracing import Strategy, Tracer
from nndsl.runtime.engine import whole_number
from nndsl.runtime.inputs.edges import Edges, TensorSpec
from nndsl.runtime.inputs.preparation import Preparation
from nndsl.runtime.model_file import SavedModel
from nndsl.tensor.program import Array

OLDEST_OPSET = 7
MOST_ROLLINGS = 4  # assignments under which a loop is looked for
TRIAL_SIZES = ((2, 5), (3, 7))  # a free batch and length are traced at both, which must give the same network


def imported(path: PathLike, shapes: Mapping[str, Sequence[int]], pixels: object = None) -> SavedModel:
    """`shapes` fixes the last sizes of inputs, and `pixels` is the scaling of those that are images."""
    if not (isinstance(shapes, Mapping) and all(isinstance(sizes, Sequence) for sizes in shapes.values())):
        raise ZooError(f"`shapes` is a dict of sizes by the name of an input, not {shapes!r}")
    shapes = {name: [whole_number(size, name, 1) for size in sizes] for name, sizes in shapes.items()}
    model = read_model(path)
    try:
        saved = _first_conversion(model, Path(path), shapes)
        assert saved.edges
        return saved if pixels is None else replace(saved, edges=saved.edges.with_pixels(pixels))
    except ZooError as error:
        raise ZooError(f"cannot import {path}: {error.message}", error.span, error.hint) from None


def _first_conversion(model: onnx.ModelProto, path: Path, shapes: Mapping[str, Sequence[int]]) -> SavedModel:
    """Tries each assignment of batch and time to the inputs' axes, until one converts."""
    graph = model.graph
    opset = next((entry.version for entry in model.opset_import if entry.domain in STANDARD_DOMAINS), OLDEST_OPSET)
    if not OLDEST_OPSET <= opset <= onnx.defs.onnx_opset_version():
        raise ZooError(f"it has opset {opset}, and {OLDEST_OPSET} to {onnx.defs.onnx_opset_version()} can be read")
    if graph.sparse_initializer:
        raise ZooError("it has sparse constants")
    if not graph.output:
        raise ZooError("it has no output")
    inputs = inputs_of(graph, shapes)
    constants = {tensor.name: array_of(tensor, path.parent) for tensor in graph.initializer}
    failures = []
    shrinkage = sum(_shrinkage(node, constants) for node in graph.node if node.op_type == "Conv")
    already_plain = None  # an assignment under which no sequence was made, so that the plain reading would fail alike
    for assigned, strategy in _attempts(graph, inputs, constants):
        if assigned is already_plain:
            continue
        tracers = _tracers(assigned, strategy, shrinkage)
        try:
            first, *others = (_trial(Frontend(graph, opset, constants, tracer), assigned, path) for tracer in tracers)
            if all(_same(first, other) for other in others):
                return first
            raise ConversionFailure(["its layers or constants depend on the batch size or the length"], len(graph.node))
        except ConversionFailure as failure:
            if strategy is not Strategy.ROLLING:
                failures.append(failure.with_traceback(None))  # which would keep the trial's tensors alive
        if strategy is Strategy.SEQUENCES and not any(layer.purpose == PATCHES for layer in tracers[0].layers):
            already_plain = assigned
    hint = None
    if unclear := next((x for x in inputs if None in x.shape[1:]), None):
        hint = f"if a free size of {unclear.name!r} {shape_text(unclear.shape)} is neither batch nor time, fix it"
        hint += " with `nndsl import --shape INPUT=SIZES`, or `shapes=` in Python"
    if not failures:
        raise ZooError("its inputs have free sizes other than one batch and one length", hint=hint)
    refusals = max(failures, key=lambda failure: (failure.converted, -len(failure.refusals))).refusals
    lines = "".join(f"\n  {line}" for line in refusals)
    raise ZooError(f"{counted(len(refusals), 'part')} of it cannot be expressed:{lines}", hint=hint)


def _attempts(
    graph: onnx.GraphProto, inputs: Sequence[OnnxInput], constants: Mapping[str, Array]
) -> Iterator[tuple[Sequence[OnnxInput], Strategy]]:
    if may_be_unrolled(graph, constants):
        for assigned in islice(assignments([replace(x, prefers_time=True) for x in inputs], False), MOST_ROLLINGS):
            if max(x.extents[1] or 0 for x in assigned) >= FEWEST_ITERATIONS:
                yield assigned, Strategy.ROLLING
    may_cross = bool(products_of(graph))
    reads_sequences = may_cross or any(node.op_type in GATES for node in graph.node)
    for assigned in islice(assignments(inputs, may_cross), MOST_ASSIGNMENTS):
        if reads_sequences:
            yield assigned, Strategy.SEQUENCES
        yield assigned, Strategy.PLAIN


def _shrinkage(conv: onnx.NodeProto, constants: Mapping[str, Array]) -> int:
    """The steps that a convolution would take off a sequence. The trials are longer by all of those."""
    given = {attribute.name: attribute.ints for attribute in conv.attribute}
    sizes = constants[conv.input[1]].shape[2:] if conv.input[1] in constants else given.get("kernel_shape", ())
    reach = (sizes[0] - 1) * max(given.get("dilations", ()), default=1) if len(sizes) == 1 else 0
    return max(0, reach - sum(given.get("pads", ())))


def _tracers(assigned: Sequence[OnnxInput], strategy: Strategy, shrinkage: int) -> list[Tracer]:
    """One for each trial size, with the inputs' clocks. The first clock needs no name."""
    batch = assigned[0].extents[0]
    leaders = {x.clock: x for x in reversed(assigned) if x.time_axis is not None}
    names = naming.unique([naming.of_tensor(leaders[n].name) or "steps" for n in sorted(leaders)])
    is_free = batch is None or any(x.extents[1] is None for x in leaders.values())
    tracers = []
    for rows, length in TRIAL_SIZES[: 1 + is_free]:
        tracers.append(Tracer(batch or rows, batch is None, strategy))
        for number, name in enumerate(names):
            steps = leaders[number].extents[1]
            tracers[-1].add_clock(
                DraftClock(steps or length + shrinkage + number, steps is None, name if number else "")
            )
    return tracers


def _trial(frontend: Frontend, assigned: Sequence[OnnxInput], path: Path) -> SavedModel:
    layers, inputs, outputs = frontend.run(assigned)
    printer = SpecPrinter(layers)
    try:
        spec = Spec(*load_bundle(Source(f"{path.stem}.zoo", printer.text(path.name)), None), None, {})
    except ZooError as error:  # as where an input with no time meets a second clock
        raise ConversionFailure([f"its spec: {error.message}"], len(frontend.graph.node)) from None
    is_batched = all(edge.has_batch for edge, _ in inputs + outputs)

    def named(drafts: Sequence[DraftEdge]) -> tuple[TensorSpec, ...]:
        edges = (replace(edge, layers=tuple(printer.names[layer] for layer in own)) for edge, own in drafts)
        return tuple(edge if is_batched else edge.for_one_row() for edge in edges)

    dtype = "float64" if any(edge.dtype == "float64" for edge, _ in outputs) else None
    edges = Edges(tuple(replace(edge, is_image=edge.may_be_image) for edge in named(inputs)), named(outputs))
    weights = {key: _finite(key, weight) for key, weight in printer.weights(spec.graph).items()}
    return SavedModel(spec, weights, Preparation(), 0, dtype, edges)


def _finite(key: str, weight: Any) -> Any:
    if sparse.issparse(weight) or np.isfinite(weight).all():
        return weight
    if np.isnan(weight).any():
        raise ZooError(f"the constants that make up the weight `{key}` hold NaN")
    return finite(weight)


def _same(first: SavedModel, second: SavedModel) -> bool:
    def equal(a: Any, b: Any) -> bool:
        return a.shape == b.shape and (not (a != b).nnz if sparse.issparse(a) else np.array_equal(a, b))

    if (first.spec.bundle.sources, first.edges) != (second.spec.bundle.sources, second.edges):
        return False
    return all(equal(weight, second.weights[key]) for key, weight in first.weights.items())
