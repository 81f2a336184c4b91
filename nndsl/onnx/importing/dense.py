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

MOST_TOKENS = 128  # in one row or step, where each takes two layers


@converts("Gemm")
def _gemm(node: OnnxNode) -> Traced:
    x = node.traced()
    matrix = node.constant(1)
    x = replace(x, ids=x.ids.T) if node.attribute("transA", 0) else x
    weight = (matrix if node.attribute("transB", 0) else matrix.T) * node.attribute("alpha", 1)
    beta = node.attribute("beta", 1)
    addend = node.traced(2) if isinstance(node.input(2), Traced) else node.constant(2)
    if addend is None or (not isinstance(addend, Traced) and addend.shape == weight.shape[:1]):
        return product(node.tracer, x, -1, weight, None if addend is None else addend * beta)
    result = product(node.tracer, x, -1, weight)
    if isinstance(addend, Traced):
        return apply_formula(node.tracer, "{0} + {1} * {2}", [result, np.array(beta), addend])
    return apply_formula(node.tracer, "{0} + {1}", [result, addend * beta])


@converts("Gather")
def _gather(node: OnnxNode) -> OnnxValue | Sequence[OnnxValue]:
    """An embedding. Each of several tokens in a row has its own layers, and all share the weight."""
    tracer = node.tracer
    if isinstance(node.inputs[0], Traced):
        return select(node)
    matrix, numbers = node.constant(0), node.inputs[1]
    assert isinstance(numbers, Traced)
    node.one_of("axis", 0, -matrix.ndim)
    if matrix.dtype not in FLOATS:
        raise Unsupported(f"it looks up {matrix.dtype}")
    factored = tracer.factor(numbers.ids, [])
    weight = matrix.reshape(len(matrix), -1).T
    tie = object()
    sources = token_layers(tracer, factored.table, len(matrix))
    arrows = [DraftArrow(tokens, "full", weight, tie=tie) for tokens in sources]
    layers = [tracer.linear((len(weight),), arrow, purpose="embedding") for arrow in arrows]
    units = np.stack([tracer.units(layer) for layer in layers]).reshape(-1, *matrix.shape[1:])
    return Traced(factored.expand(units), matrix.dtype, layers[0] if len(layers) == 1 else None)


@converts("OneHot")
def _one_hot(node: OnnxNode) -> Traced:
    """Every style reads a `tokens` layer as a one-hot row."""
    tracer = node.tracer
    numbers, depth, levels = node.inputs[0], int(node.constant(1).item()), node.constant(2)
    assert isinstance(numbers, Traced)
    factored = tracer.factor(numbers.ids, [])
    ids = factored.expand(np.stack([tracer.units(x) for x in token_layers(tracer, factored.table, depth)]))
    x = Traced(np.moveaxis(ids, -1, node.attribute("axis", -1)), levels.dtype)
    return x if levels.tolist() == [0, 1] else apply_formula(tracer, "where({0}, {1}, {2})", [x, *levels[::-1]])


def token_layers(tracer: Tracer, table: Array, vocabulary: int) -> list[DraftLayer]:
    raws = [tracer.first_owner(table[n : n + 1]) for n in range(min(len(table), MOST_TOKENS + 1))]
    if len(table) > MOST_TOKENS or not all(raw and raw.cell == RAW for raw in raws):
        raise Unsupported(f"its tokens are computed, or there are over {MOST_TOKENS} of them in a row or step")
    return [tracer.input(raw, table[n : n + 1], tokens=vocabulary) for n, raw in enumerate(raws) if raw]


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
