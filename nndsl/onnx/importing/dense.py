"""Products with a constant matrix, and embeddings."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nndsl.onnx.importing.elementwise import applied
from nndsl.onnx.importing.movement import picked
from nndsl.onnx.importing.net import Arrow, Refusal
from nndsl.onnx.importing.node import FLOATS, Node, Value, translates
from nndsl.onnx.importing.tracing import RAW, Tracer, View
from nndsl.tensor.program import Array


@translates("Gemm")
def _gemm(node: Node) -> View:
    x, matrix, tracer = node.view(), node.constant(1), node.tracer
    x = replace(x, ids=x.ids.T) if node.attribute("transA", 0) else x
    weight = (matrix if node.attribute("transB", 0) else matrix.T) * node.attribute("alpha", 1)
    beta, addend = node.attribute("beta", 1), node.given(2)
    if addend is None or (not isinstance(addend, View) and addend.shape == weight.shape[:1]):
        return _product(tracer, x, weight, None if addend is None else addend * beta)
    product = _product(tracer, x, weight)
    if isinstance(addend, View):
        return applied(tracer, "{0} + {1} * {2}", [product, np.array(beta), addend], x.dtype)
    return applied(tracer, "{0} + {1}", [product, addend * beta], x.dtype)


@translates("MatMul")
def _matmul(node: Node) -> View:
    from_left = not isinstance(node.inputs[0], View)
    x, matrix = node.view(from_left), node.constant(not from_left)
    if np.prod(matrix.shape[:-2]) != 1 or matrix.ndim > max(2, x.ndim):
        raise Refusal("its constant is a stack of matrices")
    weight = matrix[None] if matrix.ndim == 1 else matrix.reshape(matrix.shape[-2:])
    weight = weight if from_left or matrix.ndim == 1 else weight.T
    axis = -2 if from_left and x.ndim > 1 else -1
    product = _product(node.tracer, replace(x, ids=np.moveaxis(x.ids, axis, -1)), weight)
    return replace(product, ids=product.ids[..., 0] if matrix.ndim == 1 else np.moveaxis(product.ids, -1, axis))


@translates("Gather")
def _gather(node: Node) -> Value | Sequence[Value]:
    tracer, matrix, numbers = node.tracer, node.inputs[0], node.inputs[1]
    if isinstance(matrix, View):
        return picked(node)
    assert matrix is not None and isinstance(numbers, View)
    node.only("axis", 0, -matrix.ndim)
    rows = tracer.rows(numbers.ids, [])
    raw, _ = next(tracer.owners(rows.table), (None, None))
    if matrix.dtype not in FLOATS or raw is None or raw.cell != RAW or len(rows.table) > 1:
        raise Refusal("it is no embedding of one input token for each row or step")
    weight = matrix.reshape(len(matrix), -1).T
    tokens = tracer.input(raw, rows.table, tokens=len(matrix))
    layer = tracer.sum((len(weight),), [Arrow(tokens, "full", weight)], purpose="embedding")
    return [View(rows.ids(tracer.units(layer).reshape(1, *matrix.shape[1:])), matrix.dtype, layer)]


def _product(tracer: Tracer, x: View, weight: Array, bias: Array | None = None) -> View:
    """Over the last axis. At several places of one row, it is a convolution of size 1."""
    if x.shape[-1:] != weight.shape[1:]:
        raise Refusal(f"its matrix takes {weight.shape[1]} values, but its input is {x.shape}")
    rows = tracer.rows(x.ids, [-1])
    table, places = tracer.by_channel(rows.table)
    style, weight = "conv(1)" if table.ndim > 1 else "full", weight.reshape(*weight.shape, *[1] * (table.ndim - 1))
    arrows = tracer.weighted(table, weight, style) or [Arrow(tracer.layer_of(table), style, weight)]
    layer = tracer.sum((len(weight), *table.shape[1:]), arrows, bias, purpose="dense")
    return View(rows.ids(tracer.units(layer).reshape(len(weight), -1).T[places]), x.dtype, layer)
