"""Converters for products with a constant matrix, and embeddings."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nndsl.onnx.importing.elementwise import apply_formula
from nndsl.onnx.importing.ir import DraftArrow, DraftLayer, Unsupported
from nndsl.onnx.importing.movement import select
from nndsl.onnx.importing.node import FLOATS, OnnxNode, OnnxValue, converts
from nndsl.onnx.importing.tracing import RAW, Traced, Tracer
from nndsl.tensor.program import Array


@converts("Gemm")
def _gemm(node: OnnxNode) -> Traced:
    x = node.traced()
    matrix = node.constant(1)
    x = replace(x, ids=x.ids.T) if node.attribute("transA", 0) else x
    weight = (matrix if node.attribute("transB", 0) else matrix.T) * node.attribute("alpha", 1)
    beta = node.attribute("beta", 1)
    addend = node.input(2)
    if addend is None or (not isinstance(addend, Traced) and addend.shape == weight.shape[:1]):
        return product(node.tracer, x, -1, weight, None if addend is None else addend * beta)
    result = product(node.tracer, x, -1, weight)
    if isinstance(addend, Traced):
        return apply_formula(node.tracer, "{0} + {1} * {2}", [result, np.array(beta), addend])
    return apply_formula(node.tracer, "{0} + {1}", [result, addend * beta])


@converts("MatMul")
def _matmul(node: OnnxNode) -> Traced:
    from_left = not isinstance(node.inputs[0], Traced)
    x = node.traced(1 if from_left else 0)
    matrix = node.constant(0 if from_left else 1)
    if np.prod(matrix.shape[:-2]) != 1 or matrix.ndim > max(2, x.ndim):
        raise Unsupported("its constant is a stack of matrices")
    weight = matrix[None] if matrix.ndim == 1 else matrix.reshape(matrix.shape[-2:])
    axis = -2 if from_left and x.ndim > 1 else -1
    result = product(node.tracer, x, axis, weight if from_left or matrix.ndim == 1 else weight.T)
    return replace(result, ids=result.ids.squeeze(axis)) if matrix.ndim == 1 else result


@converts("Gather")
def _gather(node: OnnxNode) -> OnnxValue | Sequence[OnnxValue]:
    tracer = node.tracer
    matrix, numbers = node.inputs
    if isinstance(matrix, Traced):
        return select(node)
    assert matrix is not None and isinstance(numbers, Traced)
    node.one_of("axis", 0, -matrix.ndim)
    factored = tracer.factor(numbers.ids, [])
    raw = tracer.first_owner(factored.table)
    if matrix.dtype not in FLOATS or raw is None or raw.cell != RAW or len(factored.table) > 1:
        raise Unsupported("it is no embedding of one input token for each row or step")
    weight = matrix.reshape(len(matrix), -1).T
    tokens = tracer.input(raw, factored.table, tokens=len(matrix))
    layer = tracer.linear((len(weight),), DraftArrow(tokens, "full", weight), purpose="embedding")
    return Traced(factored.expand(tracer.units(layer).reshape(1, *matrix.shape[1:])), matrix.dtype, layer)


def product(
    tracer: Tracer, x: Traced, axis: int, weight: Array, bias: Array | None = None, fixed: bool = False
) -> Traced:
    """Multiplies along one axis. At several places of one row, that is a convolution of size 1."""
    if (x.shape[axis],) != weight.shape[1:]:
        raise Unsupported(f"its matrix takes {weight.shape[1]} values, but its input is {x.shape}")

    def make_layer(table: Array) -> DraftLayer:
        style = "conv(1)" if table.ndim > 1 else "full"
        kernel = weight.reshape(weight.shape + (1,) * (table.ndim - 1))
        arrows = tracer.weighted(table, kernel, style, fixed)
        arrows = arrows or [DraftArrow(tracer.layer_of(table), style, kernel, fixed=fixed)]
        return tracer.linear(
            (len(weight), *table.shape[1:]), *arrows, bias=bias, purpose="nearby" if fixed else "dense"
        )

    return tracer.along(x, [axis], make_layer)
