"""Operators that look along an axis: softmax, the norms, and reductions."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from scipy import special

from nndsl.onnx.importing.elementwise import applied
from nndsl.onnx.importing.net import Arrow, Layer, Port, Refusal
from nndsl.onnx.importing.node import Node, evaluates, translates
from nndsl.onnx.importing.tracing import Tracer, View
from nndsl.tensor.program import Array

USUAL_EPSILON = 1e-5
REDUCTIONS = {"ReduceMean": "mean", "ReduceSum": "sum", "ReduceMax": "max", "ReduceL2": "sum"}


@translates("Softmax", "LogSoftmax")
def _softmax(node: Node) -> View:
    x = node.view()
    axes = [node.attribute("axis", -1)] if node.opset >= 13 else range(node.attribute("axis", 1) % x.ndim, x.ndim)
    if math.prod(x.shape[axis] for axis in axes) == 1:
        raise Refusal("it is over a single value")
    return _across(node.tracer, x, axes, "softmax({0})" if node.operator == "Softmax" else "log_softmax({0})")


@translates("LayerNormalization")
def _layernorm(node: Node) -> list[View]:
    (x, axes), tracer = _trailing(node), node.tracer
    params = {"scale": _along(node.constant(1), x, axes), "shift": _along(node.constant(2, np.zeros(())), x, axes)}
    result = _across(tracer, x, axes, "{0}", cell="layernorm", params=params, arguments=_epsilon(node))
    if len(node.proto.output) == 1:
        return [result]
    mean, _, deviation = _moments(node, x, axes)
    return [result, mean, applied(tracer, "1 / {0}", [deviation], x.dtype)]


@translates("RMSNormalization")
def _rmsnorm(node: Node) -> View:
    x, axes = _trailing(node)
    formula = f"{{0}} / sqrt(mean({{0}} ** 2) + {node.attribute('epsilon', USUAL_EPSILON)})"
    return applied(
        node.tracer, "{0} * {1}", [_across(node.tracer, x, axes, formula), node.constant(1)], x.dtype, "Norm"
    )


@translates("BatchNormalization")
def _batchnorm(node: Node) -> View:
    node.only("training_mode", 0), node.only("spatial", 1)
    node.attribute("momentum")  # it acts only in training mode
    if len(node.proto.output) > 1:
        raise Refusal("it is in training mode")
    params = {name: node.constant(n) for n, name in enumerate(("scale", "shift", "mean", "variance"), 1)}
    return _across(node.tracer, node.view(), [1], "{0}", cell="batchnorm", params=params, arguments=_epsilon(node))


@translates("InstanceNormalization", "GroupNormalization")
def _groupnorm(node: Node) -> View:
    x, tracer = node.view(), node.tracer
    node.only("stash_type", 1)
    grouped = replace(x, ids=x.ids.reshape(x.shape[0], node.attribute("num_groups", x.shape[1]), -1))
    normal = applied(tracer, "{0} / {1}", _moments(node, grouped, [2])[1:], x.dtype, "Norm")
    scale, shift = (
        values.repeat(x.shape[1] // len(values)).reshape(-1, *[1] * (x.ndim - 2))
        for values in (node.constant(1), node.constant(2))
    )
    normal = replace(normal, ids=normal.ids.reshape(x.shape))
    return applied(tracer, "{0} * {1} + {2}", [normal, scale, shift], x.dtype, "Norm")


@translates("LRN")
def _local_response(node: Node) -> View:
    x, tracer, size = node.view(), node.tracer, node.attribute("size")
    squares = applied(tracer, "{0} ** 2", [x], x.dtype, "Squared")
    rows = tracer.rows(squares.ids, [1])
    table, places = tracer.by_channel(rows.table)
    distances = np.subtract.outer(np.arange(len(table)), np.arange(len(table)))
    band = ((distances <= (size - 1) // 2) & (distances >= -(size // 2))).astype(x.dtype)
    style, band = "conv(1)" if table.ndim > 1 else "full", band.reshape(band.shape + (1,) * (table.ndim - 1))
    layer = tracer.sum(table.shape, [Arrow(tracer.layer_of(table), style, band, fixed=True)], purpose="nearby")
    sums = View(np.moveaxis(rows.ids(tracer.units(layer).reshape(len(table), -1).T[places]), -1, 1), x.dtype, layer)
    bias, alpha, beta = node.attribute("bias", 1), node.attribute("alpha", 1e-4), node.attribute("beta", 0.75)
    return applied(tracer, f"{{0}} / ({bias} + {alpha} / {size} * {{1}}) ** {beta}", [x, sums], x.dtype, "Norm")


@translates("GlobalAveragePool", "GlobalMaxPool")
def _global_pool(node: Node) -> View:
    x = node.view()
    return _reduced(node.tracer, x, range(2, x.ndim), "max" if node.operator == "GlobalMaxPool" else "mean")


@translates(*REDUCTIONS)
def _reduce(node: Node) -> View:
    x, axes, keeps = node.view(), node.setting("axes", 1), node.attribute("keepdims", 1)
    is_length = node.operator == "ReduceL2"
    if node.attribute("noop_with_empty_axes", 0) and not axes:
        return applied(node.tracer, "abs({0})", [x], x.dtype, "Length") if is_length else x
    axes = normalize_axis_tuple(axes or range(x.ndim), x.ndim)
    x = applied(node.tracer, "{0} ** 2", [x], x.dtype, "Squared") if is_length else x
    result = _reduced(node.tracer, x, axes, REDUCTIONS[node.operator])
    result = applied(node.tracer, "sqrt({0})", [result], x.dtype, "Length") if is_length else result
    return result if keeps else replace(result, ids=result.ids.squeeze(axes))


def _moments(node: Node, x: View, axes: Sequence[int]) -> tuple[View, View, View]:
    """The mean, what is left without it, and the deviation."""
    tracer, mean = node.tracer, _reduced(node.tracer, x, axes, "mean")
    centred = applied(tracer, "{0} - {1}", [x, mean], x.dtype, "Centred")
    variance = _reduced(tracer, applied(tracer, "{0} ** 2", [centred], x.dtype, "Squared"), axes, "mean")
    formula = f"sqrt({{0}} + {node.attribute('epsilon', USUAL_EPSILON)})"
    return mean, centred, applied(tracer, formula, [variance], x.dtype, "Deviation")


def _trailing(node: Node) -> tuple[View, range]:
    node.only("stash_type", 1)
    x = node.view()
    return x, range(node.attribute("axis", -1) % x.ndim, x.ndim)


def _along(values: Array, x: View, axes: range) -> Array:
    leading = values.shape[: max(0, values.ndim - len(axes))]
    if math.prod(leading) > 1:
        raise Refusal("its scale or shift differs along an axis that it does not normalise")
    return np.broadcast_to(values[(0,) * len(leading)], x.shape[axes.start :]).ravel()


def _epsilon(node: Node) -> list[str]:
    epsilon = node.attribute("epsilon", USUAL_EPSILON)
    return [f"epsilon={epsilon}"] * (epsilon != USUAL_EPSILON)


def _across(tracer: Tracer, x: View, axes: Sequence[int], formula: str, **fields: Any) -> View:
    """A layer whose channels are these axes."""
    rows = tracer.rows(x.ids, axes)
    table, places = tracer.by_channel(rows.table.reshape(len(rows.table), -1))
    port = tracer.variable()
    ports = {port: Port([Arrow(tracer.layer_of(table))])}
    layer = tracer.add(Layer(table.shape, ports, formula.format(port), purpose="norm", **fields))
    ids = rows.ids(tracer.units(layer).reshape(len(table), -1).T[places].reshape(rows.table.shape))
    return View(np.moveaxis(ids, range(-len(axes), 0), axes), x.dtype, layer)


def _reduced(tracer: Tracer, x: View, axes: Sequence[int], function: str) -> View:
    """The axes stay, with size 1."""
    steps = tracer.codes(x.ids) // tracer.batch
    if len(axes) == 1 and function == "mean" and np.diff(steps, axis=axes[0]).any():
        return _over_time(tracer, x, axes[0])
    rows = tracer.rows(x.ids, axes)
    table = np.sort(rows.table.reshape(len(rows.table), -1), 1)
    source, _ = next(tracer.owners(table), (None, None))
    if source and source.shape[0] == table.shape[1] and (np.diff(table) == source.positions).all():
        result = _across(tracer, x, axes, function + "({0})")
        assert result.whole
        result.whole.uniform = True
        return replace(result, ids=result.ids[tuple(slice(1 if n in axes else None) for n in range(x.ndim))])
    order = np.argsort(table[:, 0], kind="stable")
    positions = source.shape[1:] if source and 1 < source.positions == table.shape[1] else table.shape[1:]
    image = tracer.layer_of(table[order].reshape(-1, *(positions if len(positions) <= 3 else table.shape[1:])))
    layer = tracer.sum((len(table),), [Arrow(image, "maxpool" if function == "max" else "avgpool")], purpose="pooled")
    result = View(np.expand_dims(rows.ids(layer.offset + np.argsort(order)), tuple(axes)), x.dtype, layer)
    return applied(tracer, f"{{0}} * {table.shape[1]}", [result], x.dtype, "Total") if function == "sum" else result


def _over_time(tracer: Tracer, x: View, axis: int) -> View:
    ids = np.moveaxis(x.ids, axis, -1)
    at_first = ids[..., 0] - tracer.batch
    if not np.array_equal(
        ids - at_first[..., None], np.broadcast_to(np.arange(1, tracer.steps + 1) * tracer.batch, ids.shape)
    ):
        raise Refusal("it takes a mean over only some steps")
    tracer.ends_time = True
    units = at_first >> tracer.bits
    for layer, mask in list(tracer.owners(units)):
        mean = tracer.sum(layer.shape, [Arrow(tracer.real(layer), "average")], purpose="mean")
        units[mask] += mean.offset - layer.offset
    return View(np.expand_dims(units << tracer.bits | tracer.codes(at_first), axis), x.dtype)


@evaluates("Softmax", "LogSoftmax", "Hardmax")
def _over_flattened_axes(node: Node, x: Array) -> Array | None:
    """Before opset 13 these take all axes from `axis` on as one, which the reference does not know."""
    if node.opset >= 13:
        return None
    rows = x.reshape(math.prod(x.shape[: node.attribute("axis", 1)]), -1)
    if node.operator == "Hardmax":
        return np.asarray(np.arange(rows.shape[1]) == rows.argmax(1, keepdims=True), x.dtype).reshape(x.shape)
    function = special.softmax if node.operator == "Softmax" else special.log_softmax
    return np.asarray(function(rows, 1)).reshape(x.shape)
