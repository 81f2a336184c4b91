"""Converters for operators that reduce along an axis: softmax, the norms, global pools and `Reduce...`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import special

from nndsl.onnx.importing.dense import product
from nndsl.onnx.importing.elementwise import apply_formula
from nndsl.onnx.importing.ir import DraftArrow, DraftLayer, Unsupported
from nndsl.onnx.importing.node import EVALUATORS, OnnxNode, converts
from nndsl.onnx.importing.timing import reduced_over_time
from nndsl.onnx.importing.tracing import LARGEST_RANK, Traced, Tracer
from nndsl.tensor.program import Array

DEFAULT_EPSILON = 1e-5  # both ONNX's and the language's
PARAMS = ("scale", "shift", "mean", "variance")  # of the norm cells, in the order of ONNX's inputs
REDUCTIONS = {"ReduceMean": "mean", "ReduceSum": "sum", "ReduceMax": "max", "ReduceMin": "min", "ReduceL2": "sum"}


@converts("Softmax", "LogSoftmax")
def _softmax(node: OnnxNode) -> Traced:
    x = node.traced()
    axes = [node.attribute("axis", -1)] if node.opset >= 13 else range(node.attribute("axis", 1) % x.ndim, x.ndim)
    if math.prod(x.shape[axis] for axis in axes) == 1:
        raise Unsupported("it is over a single value")
    tracer = node.tracer
    if _time_among(tracer, x, axes) is None:
        return _across(tracer, x, axes, "softmax({0})" if node.operator == "Softmax" else "log_softmax({0})")
    axes = list(normalize_axis_tuple(axes, x.ndim))
    x = apply_formula(tracer, "{0} - {1}", [x, _reduced(tracer, x, axes, "max")], "Centred")
    total = _reduced(tracer, apply_formula(tracer, "exp({0})", [x], "Exp"), axes, "sum")
    formula = "exp({0}) / {1}" if node.operator == "Softmax" else "{0} - log({1})"
    return apply_formula(tracer, formula, [x, total], "Weights")


@converts("LayerNormalization")
def _layernorm(node: OnnxNode) -> list[Traced]:
    x, axes = _trailing_axes(node)
    params = {name: _by_channel(node.constant(n, np.zeros(())), x, axes) for n, name in enumerate(PARAMS[:2], 1)}
    result = _across(node.tracer, x, axes, "{0}", cell="layernorm", params=params, arguments=_epsilon(node))
    if len(node.proto.output) == 1:
        return [result]
    mean, _, deviation = _moments(node, x, axes)
    return [result, mean, apply_formula(node.tracer, "1 / {0}", [deviation])]


@converts("RMSNormalization")
def _rmsnorm(node: OnnxNode) -> Traced:
    x, axes = _trailing_axes(node)
    formula = f"{{0}} / sqrt(mean({{0}} ** 2) + {node.attribute('epsilon', DEFAULT_EPSILON)})"
    return apply_formula(node.tracer, "{0} * {1}", [_across(node.tracer, x, axes, formula), node.constant(1)], "Norm")


@converts("BatchNormalization")
def _batchnorm(node: OnnxNode) -> Traced:
    node.require(training_mode=0, spatial=1)
    node.ignore("momentum")  # it acts only in training mode
    if len(node.proto.output) > 1:
        raise Unsupported("it is in training mode")
    params = {name: node.constant(n) for n, name in enumerate(PARAMS, 1)}
    return _across(node.tracer, node.traced(), [1], "{0}", cell="batchnorm", params=params, arguments=_epsilon(node))


@converts("InstanceNormalization", "GroupNormalization")
def _groupnorm(node: OnnxNode) -> Traced:
    x = node.traced()
    node.require(stash_type=1)
    grouped = replace(x, ids=x.ids.reshape(x.shape[0], node.attribute("num_groups", x.shape[1]), -1))
    normal = apply_formula(node.tracer, "{0} / {1}", _moments(node, grouped, [2])[1:], "Norm")
    scale, shift = (
        values.repeat(x.shape[1] // len(values)).reshape(-1, *[1] * (x.ndim - 2))
        for values in (node.constant(1), node.constant(2))
    )
    normal = replace(normal, ids=normal.ids.reshape(x.shape))
    return apply_formula(node.tracer, "{0} * {1} + {2}", [normal, scale, shift], "Norm")


@converts("LRN")
def _local_response(node: OnnxNode) -> Traced:
    """The sum over nearby channels is a product with a band matrix."""
    x = node.traced()
    size = node.attribute("size")
    distances = np.subtract.outer(np.arange(x.shape[1]), np.arange(x.shape[1]))
    band = ((distances <= (size - 1) // 2) & (distances >= -(size // 2))).astype(x.dtype)
    sums = product(node.tracer, apply_formula(node.tracer, "{0} ** 2", [x], "Squared"), 1, band, fixed=True)
    base = f"{node.attribute('bias', 1)} + {node.attribute('alpha', 1e-4)} / {size} * {{1}}"
    return apply_formula(node.tracer, f"{{0}} / ({base}) ** {node.attribute('beta', 0.75)}", [x, sums], "Norm")


@converts("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: OnnxNode) -> Traced:
    x = node.traced()
    return _reduced(node.tracer, x, range(2, x.ndim), "max" if node.operator == "GlobalMaxPool" else "mean")


@converts(*REDUCTIONS)
def _reduce(node: OnnxNode) -> Traced:
    x = node.traced()
    axes = node.setting("axes", 1)
    keeps_axes = node.attribute("keepdims", 1)
    is_l2 = node.operator == "ReduceL2"
    if node.attribute("noop_with_empty_axes", 0) and not axes:
        return apply_formula(node.tracer, "abs({0})", [x], "Length") if is_l2 else x
    axes = normalize_axis_tuple(axes or range(x.ndim), x.ndim)
    x = apply_formula(node.tracer, "{0} ** 2", [x], "Squared") if is_l2 else x
    result = _reduced(node.tracer, x, axes, REDUCTIONS[node.operator])
    result = apply_formula(node.tracer, "sqrt({0})", [result], "Length") if is_l2 else result
    return result if keeps_axes else replace(result, ids=result.ids.squeeze(axes))


def _moments(node: OnnxNode, x: Traced, axes: Sequence[int]) -> tuple[Traced, Traced, Traced]:
    """The mean, the centred input, and the standard deviation."""
    tracer = node.tracer
    mean = _reduced(tracer, x, axes, "mean")
    centred = apply_formula(tracer, "{0} - {1}", [x, mean], "Centred")
    variance = _reduced(tracer, apply_formula(tracer, "{0} ** 2", [centred], "Squared"), axes, "mean")
    formula = f"sqrt({{0}} + {node.attribute('epsilon', DEFAULT_EPSILON)})"
    return mean, centred, apply_formula(tracer, formula, [variance], "Deviation")


def _trailing_axes(node: OnnxNode) -> tuple[Traced, range]:
    node.require(stash_type=1)
    x = node.traced()
    return x, range(node.attribute("axis", -1) % x.ndim, x.ndim)


def _by_channel(values: Array, x: Traced, axes: range) -> Array:
    leading = values.shape[: max(0, values.ndim - len(axes))]
    if math.prod(leading) > 1:
        raise Unsupported("its scale or shift differs along an axis that it does not normalise")
    return np.broadcast_to(values[(0,) * len(leading)], x.shape[axes.start :]).ravel()


def _epsilon(node: OnnxNode) -> list[str]:
    epsilon = node.attribute("epsilon", DEFAULT_EPSILON)
    return [] if epsilon == DEFAULT_EPSILON else [f"epsilon={epsilon}"]


def _across(tracer: Tracer, x: Traced, axes: Sequence[int], formula: str, **fields: Any) -> Traced:
    """Adds a layer whose channels are these axes, since a cell's `mean` or `softmax` runs across channels."""

    def make_layer(table: Array) -> DraftLayer:
        layer = tracer.linear(table.shape, DraftArrow(tracer.layer_of(table)), purpose="norm", **fields)
        layer.formula = formula.format(layer.formula)
        return layer

    return tracer.along(x, axes, make_layer)


def _reduced(tracer: Tracer, x: Traced, axes: Sequence[int], function: str) -> Traced:
    """A reduction over time, across a layer's channels, or else as a global pool. The axes stay, with size 1."""
    if all(x.shape[axis] == 1 for axis in axes):
        return x
    if function == "min":
        highest = _reduced(tracer, apply_formula(tracer, "-{0}", [x], "Neg"), axes, "max")
        return apply_formula(tracer, "-{0}", [highest], "Lowest")
    if (time := _time_among(tracer, x, axes)) is not None:
        x = reduced_over_time(tracer, x, time, function)
        others = [axis for axis in axes if axis != time]
        return _reduced(tracer, x, others, function) if others else x
    factored = tracer.factor(x.ids, axes)
    table = np.sort(factored.table.reshape(len(factored.table), -1), 1)
    source = tracer.first_owner(table)
    if source and source.shape[0] == table.shape[1] and (np.diff(table) == source.positions).all():
        result = _across(tracer, x, axes, function + "({0})")
        assert result.layer
        result.layer.uniform = True
        return replace(result, ids=result.ids[tuple(slice(1 if n in axes else None) for n in range(x.ndim))])
    order = np.argsort(table[:, 0], kind="stable")
    positions = source.shape[1:] if source and 1 < source.positions == table.shape[1] else table.shape[1:]
    image = tracer.layer_of(
        table[order].reshape(-1, *(positions if len(positions) < LARGEST_RANK else table.shape[1:]))
    )
    style = "maxpool" if function == "max" else "avgpool"
    layer = tracer.linear((len(table),), DraftArrow(image, style), purpose="pooled")
    result = Traced(np.expand_dims(factored.expand(layer.offset + np.argsort(order)), tuple(axes)), x.dtype, layer)
    return apply_formula(tracer, f"{{0}} * {table.shape[1]}", [result], "Total") if function == "sum" else result


def _time_among(tracer: Tracer, x: Traced, axes: Sequence[int]) -> int | None:
    return next((axis for axis in axes if tracer.clock_along(x.ids, axis)), None)


@EVALUATORS.register("Softmax", "LogSoftmax", "Hardmax")
def _over_flattened_axes(node: OnnxNode, x: Array) -> Array | None:
    """Before opset 13 these take all axes from `axis` on as one, which the reference does not know."""
    if node.opset >= 13:
        return None
    rows = x.reshape(math.prod(x.shape[: node.attribute("axis", 1)]), -1)
    if node.operator == "Hardmax":
        return np.asarray(np.arange(rows.shape[1]) == rows.argmax(1, keepdims=True), x.dtype).reshape(x.shape)
    function = special.softmax if node.operator == "Softmax" else special.log_softmax
    return np.asarray(function(rows, 1)).reshape(x.shape)
