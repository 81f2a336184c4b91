"""Converters for `MatMul`, `Einsum` and `Attention`. An operand is a constant, computed, or attention's weights."""

import math
from dataclasses import replace

import numpy as np

from nndsl.onnx.importing.attention import Scores, attended, hidden, masked, scores_of, weights_of
from nndsl.onnx.importing.dense import product
from nndsl.onnx.importing.elementwise import apply_formula
from nndsl.onnx.importing.ir import DraftArrow, DraftLayer, DraftPort, Unsupported
from nndsl.onnx.importing.node import OnnxNode, OnnxValue, converts
from nndsl.onnx.importing.timing import reduced_over_time
from nndsl.onnx.importing.tracing import Traced, Tracer
from nndsl.tensor.program import Array

MATRIX_PRODUCT = """axes matrix = matrices, row = rows, term = terms, column = columns
ports left[matrix, row, term], right[matrix, term, column]
out[matrix, row, column] = sum(left * right, term)"""


@converts("MatMul")
def _matmul(node: OnnxNode) -> Traced:
    return matmul(node.tracer, _operand(node, 0), _operand(node, 1))


@converts("Einsum")
def _einsum(node: OnnxNode) -> Traced:
    """One of two operands is a `MatMul`, between transposes."""
    equation = node.attribute("equation").replace(" ", "")
    terms, arrow, result = equation.partition("->")
    left, _, right = terms.partition(",")
    is_plain = all(text.isalpha() and len(set(text)) == len(text) for text in (left, right, result))
    if not (arrow and is_plain and set(left) ^ set(right) <= set(result) <= set(left + right)):
        raise Unsupported(f"{equation!r} is not a product of two operands with all its axes named once")
    stack = [letter for letter in result if letter in left and letter in right]
    summed = [letter for letter in left if letter not in result]
    rows, columns = ([letter for letter in own if letter not in (*stack, *summed)] for own in (left, right))
    a, b = _operand(node, 0), _operand(node, 1)
    sizes = dict(zip(left, a.shape, strict=True)) | dict(zip(right, b.shape, strict=True))

    def as_matrices(x: OnnxValue, letters: str, *sides: list[str]) -> OnnxValue:
        order = [letters.index(letter) for group in (stack, *sides) for letter in group]
        shape = [x.shape[axis] for axis in order[: len(stack)]] + [math.prod(map(sizes.__getitem__, s)) for s in sides]

        def move(array: Array) -> Array:
            return array.transpose(order).reshape(shape)

        return x.moved(move) if isinstance(x, Traced) else move(x)

    found = matmul(node.tracer, as_matrices(a, left, rows, summed), as_matrices(b, right, summed, columns))
    shape = (*found.shape[:-2], *(sizes[letter] for letter in (*rows, *columns)))
    return found.moved(lambda ids: ids.reshape(shape).transpose([(*stack, *rows, *columns).index(x) for x in result]))


@converts("Attention")
def _attention(node: OnnxNode) -> Traced:
    tracer = node.tracer
    node.require(softcap=0, qk_matmul_output_mode=0)
    node.ignore("softmax_precision")
    if any(value is not None for value in node.inputs[4:]):
        raise Unsupported("it takes a KV cache, or the lengths of one")
    counts = node.attribute("q_num_heads"), *[node.attribute("kv_num_heads")] * 2
    q, k, v = (_by_head(node.traced(position), count) for position, count in enumerate(counts))
    k, v = (replace(x, ids=x.ids.repeat(q.shape[1] // x.shape[1], 1)) for x in (k, v))
    x = matmul(tracer, q, replace(k, ids=k.ids.swapaxes(2, 3)))
    if not isinstance(x, Scores):
        raise Unsupported("its queries and keys do not run along time")
    x = replace(x, scale=node.attribute("scale", q.shape[3] ** -0.5))
    if (mask := node.input(3)) is not None:
        if mask.shape[-1] != x.shape[-1]:
            raise Unsupported("its mask is shorter than its keys")
        derived = node.derived[3]
        x = (
            hidden(tracer, x, mask, derived, -math.inf, True)
            if mask.dtype == bool
            else masked(tracer, x, mask, derived)
        )
    if node.attribute("is_causal", 0):
        x = replace(x, is_seen=x.is_seen & np.tri(x.shape[2], x.shape[3], dtype=bool))
    y = attended(tracer, weights_of(tracer, x), v)
    return y if node.traced().ndim == 4 else y.moved(lambda ids: ids.swapaxes(1, 2).reshape(len(ids), q.shape[2], -1))


def matmul(tracer: Tracer, a: OnnxValue, b: OnnxValue) -> Traced:
    if isinstance(a, Scores) or isinstance(b, Scores):
        if not (isinstance(a, Traced) and isinstance(b, Traced)):
            raise Unsupported("it multiplies attention's scores by a constant")
        return attended(tracer, a, b)
    if not isinstance(a, Traced):
        assert isinstance(b, Traced)
        return _with_constant(tracer, b, a, from_left=True)
    if not isinstance(b, Traced):
        return _with_constant(tracer, a, b, from_left=False)
    if min(a.ndim, b.ndim) < 2 or a.shape[-1] != b.shape[-2]:
        raise Unsupported(f"it multiplies {a.shape} by {b.shape}, and both depend on the data")
    if tracer.clock_along(a.ids, -2) and tracer.clock_along(b.ids, -1):
        return scores_of(a, b)
    if tracer.clock_along(a.ids, -1) or tracer.clock_along(b.ids, -2):
        factors = [replace(a, ids=a.ids[..., None]), replace(b, ids=b.ids[..., None, :, :])]
        total = reduced_over_time(tracer, apply_formula(tracer, "{0} * {1}", factors, "Mul"), -2, "sum")
        return replace(total, ids=total.ids[..., 0, :])
    return Traced(_within_rows(tracer, a.ids, b.ids), a.dtype)


def _operand(node: OnnxNode, position: int) -> OnnxValue:
    return node.traced(position) if isinstance(node.inputs[position], Traced) else node.constant(position)


def _by_head(x: Traced, heads: int | None) -> Traced:
    """As (batch, heads, steps, width)."""
    return x if x.ndim == 4 else x.moved(lambda ids: ids.reshape(*ids.shape[:2], heads or 0, -1).swapaxes(1, 2))


def _with_constant(tracer: Tracer, x: Traced, matrix: Array, from_left: bool) -> Traced:
    if np.prod(matrix.shape[:-2]) != 1 or matrix.ndim > max(2, x.ndim):
        raise Unsupported("its constant is a stack of matrices")
    weight = matrix[None] if matrix.ndim == 1 else matrix.reshape(matrix.shape[-2:])
    axis = -2 if from_left and x.ndim > 1 else -1
    result = product(tracer, x, axis, weight if from_left or matrix.ndim == 1 else weight.T)
    return replace(result, ids=result.ids.squeeze(axis)) if matrix.ndim == 1 else result


def _within_rows(tracer: Tracer, a: Array, b: Array) -> Array:
    """Products of matrices that each lie in one row and step, as a cell with axes."""
    if np.diff(tracer.tags(a[..., 0])).any():  # the rows of the matrix are steps, so each is a matrix of its own
        return _within_rows(tracer, a[..., None, :], b[..., None, :, :])[..., 0, :]
    if np.diff(tracer.tags(b[..., 0, :])).any():
        return _within_rows(tracer, b.swapaxes(-1, -2), a.swapaxes(-1, -2)).swapaxes(-1, -2)
    stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    both = np.concatenate([np.broadcast_to(x, stack + x.shape[-2:]).reshape(*stack, -1) for x in (a, b)], -1)
    factored = tracer.factor(both, [-1])
    sizes = {"matrices": len(factored.table), "rows": a.shape[-2], "terms": a.shape[-1], "columns": b.shape[-1]}
    tables = np.split(factored.table, [a.shape[-2] * a.shape[-1]], 1)
    left, right = (DraftPort([DraftArrow(tracer.layer_of(table.ravel()))]) for table in tables)
    shape = sizes["matrices"], sizes["rows"], sizes["columns"]
    layer = DraftLayer((math.prod(shape),), {"left": left, "right": right}, cell="matrix_product", purpose="product")
    layer.definition = MATRIX_PRODUCT
    layer.arguments = [f"{name}={size}" for name, size in sizes.items()]
    return factored.expand(tracer.units(tracer.add(layer)).reshape(shape))
