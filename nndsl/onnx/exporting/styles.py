"""The connection styles that work within one step, as operators."""

from dataclasses import replace

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.styles.base import Shape, units
from nndsl.graph.styles.dense import Distance, Full, Random
from nndsl.graph.styles.spatial import Conv, Deconv, Interpolate, Pool
from nndsl.graph.styles.unitwise import Identity, OneToOne, Unitwise
from nndsl.lower.upward import Reversed
from nndsl.onnx.exporting import spatial
from nndsl.onnx.exporting.arrows import Arrow, dense
from nndsl.onnx.exporting.builder import Builder, Value
from nndsl.tensor.movement import listed_by, picked

SMALL_MATRIX = 2**20
ZEROS_WORTH_WRITING = 8


def carry(build: Builder, arrow: Arrow, x: Value) -> Value:
    """`last` and `average` have by now ended time."""
    match arrow.style:
        case Full() | Random():
            return _shaped(build, _product(build, arrow, x), arrow.target)
        case Distance():
            return _shaped(build, _distances(build, arrow, build.flattened(x)), arrow.target)
        case OneToOne():
            x = _shaped(build, x, arrow.target)
            return x.named(build("Mul", x.name, arrow.stored(build, lambda w: w.reshape(_sizes(arrow.target)))))
        case Unitwise():
            return _shaped(build, x, arrow.target)
        case Deconv() as style:
            return spatial.deconvolved(build, style, arrow, x)
        case Conv() as style:
            return spatial.convolved(build, style, arrow, x)
        case Pool() as style:
            return spatial.pooled(build, style, arrow.source, x)
        case Interpolate() as style:
            return spatial.interpolated(build, style, arrow.source, x)
        case Reversed(arrow=original):
            return _carry_back(build, replace(arrow, connection=original), x)
    raise NotImplementedError(arrow.style)


def is_matrix(arrow: Arrow) -> bool:
    """Whether it is a product with a matrix that is worth writing out in full."""
    if not isinstance(arrow.style, Random):
        return isinstance(arrow.style, Full)
    rows, columns = arrow.weight.shape
    return bool(rows * columns <= max(SMALL_MATRIX, ZEROS_WORTH_WRITING * arrow.weight.nnz))


def _carry_back(build: Builder, arrow: Arrow, x: Value) -> Value:
    """Against a symmetric arrow. The `source` is where `x` stands, at the head of the arrow."""
    match arrow.style:
        case Full():
            return carry(build, replace(arrow, weight=arrow.weight.T), x)
        case Random():
            return carry(build, replace(arrow, weight=arrow.weight.T.tocsr()), x)
        case OneToOne() | Identity():
            return carry(build, arrow, x)
        case Deconv() as style:
            return spatial.convolved(build, style, arrow, x)
        case Conv() as style if None not in arrow.target:
            return spatial.deconvolved(build, style, arrow, x)
    c = arrow.connection
    message = f"`{c.source}` is reached against a `{c.style}` arrow, which cannot be exported"
    return x.named(build.refused(ZooError(message, c.span)), len(arrow.target))


def _product(build: Builder, arrow: Arrow, x: Value) -> Value:
    if not is_matrix(arrow):
        return _sparse_product(build, arrow, build.flattened(x))
    bias = arrow.stored_bias(build)
    if x.tokens:
        total = build("Gather", arrow.stored(build, np.transpose), x.tokens)
    elif x.lead == 1:
        return x.named(build("Gemm", build.flattened(x).name, arrow.stored(build), *bias, transB=1), 1)
    else:
        total = build("MatMul", build.flattened(x).name, arrow.stored(build, np.transpose))
    return x.named(build("Add", total, *bias) if bias else total, 1)


def _sparse_product(build: Builder, arrow: Arrow, x: Value) -> Value:
    """Each unit gathers its own sources. The lists are filled up to one length with weights of 0."""
    entries = arrow.weight.tocoo()
    places = listed_by(entries.row.astype(int), np.arange(entries.nnz), entries.shape[0])
    sources = build("Gather", x.name, build.constant(picked(entries.col, places, 0), f"{arrow.label}:indices"), axis=-1)
    terms = build("Mul", sources, build.constant(picked(entries.data, places, 0), arrow.label))
    return x.named(build("ReduceSum", terms, [-1], keepdims=0))


def _distances(build: Builder, arrow: Arrow, x: Value) -> Value:
    """Measured from the middle of the centres: far from the origin, the three terms would cancel to rounding noise."""
    middle = dense(arrow.weight).mean(0).astype(np.float32)
    centres = dense(arrow.weight).astype(float) - middle
    centred = build("Sub", x.name, middle)
    lengths = build("Add", build("ReduceSum", build("Mul", centred, centred), [-1]), (centres**2).sum(1))
    return x.named(
        build("Relu", build("Sub", lengths, build("MatMul", centred, build.constant(2 * centres.T, arrow.label))))
    )


def _shaped(build: Builder, x: Value, target: Shape) -> Value:
    if x.rank == len(target):
        return x
    return build.flattened(x) if len(target) == 1 else build.reshaped(x, _sizes(target))


def _sizes(shape: Shape) -> list[int]:
    return [units((size,)) for size in shape]
