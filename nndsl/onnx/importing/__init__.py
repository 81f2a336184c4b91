"""An ONNX file as a spec, its weights, and the edges that fit the original's arrays to it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from scipy import sparse

from nndsl.errors import Source, ZooError, counted
from nndsl.files import PathLike
from nndsl.graph.library import gather
from nndsl.graph.spec import Spec
from nndsl.onnx.importing.reader import array_of, read_model
from nndsl.onnx.importing.roles import Input, Role, inputs_of, readings, shown
from nndsl.onnx.importing.tracing import Tracer
from nndsl.onnx.importing.walk import Ends, Walk
from nndsl.onnx.importing.writing import weights_of, written
from nndsl.runtime.engine import whole_number
from nndsl.runtime.inputs.edges import Edges, TensorSpec
from nndsl.runtime.inputs.preparation import Preparation
from nndsl.runtime.model_file import SavedModel
from nndsl.tensor.program import Array

OLDEST_OPSET = 7
TRIAL_SIZES = ((2, 5), (3, 7))
"""A free batch and length are tried at these sizes, which must give the same network."""


@dataclass
class _Failure(Exception):
    """One reading of the inputs' axes that `reached` so many nodes."""

    refusals: list[str]
    reached: int


def imported(path: PathLike, shapes: Mapping[str, Sequence[int]], pixels: object = None) -> SavedModel:
    """`shapes` fixes the last sizes of inputs, and `pixels` is the scaling of those that are images."""
    if not (isinstance(shapes, Mapping) and all(isinstance(sizes, Sequence) for sizes in shapes.values())):
        raise ZooError(f"`shapes` is a dict of sizes by the name of an input, not {shapes!r}")
    shapes = {name: [whole_number(size, name, 1) for size in sizes] for name, sizes in shapes.items()}
    model = read_model(path)
    try:
        saved = converted(model, Path(path), shapes)
        assert saved.edges
        return saved if pixels is None else replace(saved, edges=saved.edges.with_pixels(pixels))
    except ZooError as error:
        raise ZooError(f"cannot import {path}: {error.message}", error.span, error.hint) from None


def converted(model: onnx.ModelProto, path: Path, shapes: Mapping[str, Sequence[int]]) -> SavedModel:
    opset = _opset(model)
    if not OLDEST_OPSET <= opset <= onnx.defs.onnx_opset_version():
        raise ZooError(f"it has opset {opset}, and {OLDEST_OPSET} to {onnx.defs.onnx_opset_version()} can be read")
    if model.graph.sparse_initializer:
        raise ZooError("it has sparse constants")
    if not model.graph.output:
        raise ZooError("it has no output")
    inputs, failures = inputs_of(model.graph, shapes), list[_Failure]()
    constants = {tensor.name: array_of(tensor, path.parent) for tensor in model.graph.initializer}
    for batch, steps, roles in readings(inputs):
        free = batch is None, steps is None
        sizes = dict.fromkeys((batch or rows, steps or length) for rows, length in TRIAL_SIZES)
        try:
            first, *others = (_trial(model, path.name, constants, inputs, roles, Tracer(*n), free) for n in sizes)
        except _Failure as failure:
            failures.append(failure)
            continue
        if all(_same(first, other) for other in others):
            return first
        failures.append(
            _Failure(["its layers or constants depend on the batch size or the length"], len(model.graph.node))
        )
    open_ = [x for x in inputs if None in x.shape[1:]]
    hint = None
    if open_:
        hint = f"if a free size of {open_[0].name!r} {shown(open_[0].shape)} is neither batch nor time, fix it"
        hint += " with `nndsl import --shape INPUT=SIZES`, or `shapes=` in Python"
    if not failures:
        raise ZooError("its inputs have free sizes other than one batch and one length", hint=hint)
    refusals = max(failures, key=lambda failure: (failure.reached, -len(failure.refusals))).refusals
    lines = "".join(f"\n  {line}" for line in refusals)
    raise ZooError(f"{counted(len(refusals), 'part')} of it cannot be expressed:{lines}", hint=hint)


def _opset(model: onnx.ModelProto) -> int:
    return next((entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")), OLDEST_OPSET)


def _trial(
    model: onnx.ModelProto,
    file_name: str,
    constants: Mapping[str, Array],
    inputs: Sequence[Input],
    roles: Sequence[Role],
    tracer: Tracer,
    free: tuple[bool, bool],
) -> SavedModel:
    walk = Walk(model, _opset(model), tracer, free, dict(constants))
    layers, taking, giving = walk.run(inputs, roles)
    if walk.refusals:
        raise _Failure(walk.refusals, walk.reached)
    text = written(layers, file_name)
    spec = Spec(*gather(Source(f"{Path(file_name).stem}.zoo", text.text), None), None, {})
    is_batched = all(edge.has_batch for edge, _ in (*taking, *giving))

    def named(ends: Ends) -> tuple[TensorSpec, ...]:
        edges = (replace(edge, layers=tuple(text.names[layer] for layer in own)) for edge, own in ends)
        return tuple(edge if is_batched else edge.for_one_row() for edge in edges)

    dtype = "float64" if any(edge.dtype == "float64" for edge, _ in giving) else None
    takers = tuple(replace(edge, is_image=edge.may_be_image) for edge in named(taking))
    weights = {key: _finite(key, weight) for key, weight in weights_of(spec.graph, text).items()}
    return SavedModel(spec, weights, Preparation(), 0, dtype, Edges(takers, named(giving)))


def _finite(key: str, weight: Any) -> Any:
    """Weights are finite, so an infinity, as in a mask before a softmax, becomes the largest float32."""
    if sparse.issparse(weight) or np.isfinite(weight).all():
        return weight
    if np.isnan(weight).any():
        raise ZooError(f"the constants that make up the weight `{key}` hold NaN")
    largest = float(np.finfo(np.float32).max)
    return np.nan_to_num(weight, posinf=largest, neginf=-largest)


def _same(first: SavedModel, second: SavedModel) -> bool:
    def equal(a: Any, b: Any) -> bool:
        return a.shape == b.shape and (not (a != b).nnz if sparse.issparse(a) else np.array_equal(a, b))

    if (first.spec.bundle.sources, first.edges) != (second.spec.bundle.sources, second.edges):
        return False
    return all(equal(weight, second.weights[key]) for key, weight in first.weights.items())
