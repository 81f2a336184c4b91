"""Operators that only move values about, or tell of shapes. They leave no trace in the spec."""

from dataclasses import replace

import numpy as np
import onnx

from nndsl.onnx.importing.net import Refusal
from nndsl.onnx.importing.node import FLOATS, Node, Value, evaluates, translates
from nndsl.onnx.importing.tracing import RAW, Tracer, View
from nndsl.tensor.program import Array

ENDLESS = 2**24
"""A bound from here up means "to the end", for which exporters write 10**9 and the like. No call has more steps."""
LARGEST_INTEGERS = (2**31 - 1, 2**63 - 1)


@translates("Shape", "Size")
def _shape(node: Node) -> list[Array]:
    return node.evaluated([_data(node).ids])


@translates("Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Tile")
@translates("DepthToSpace", "SpaceToDepth")
def _moved(node: Node) -> View:
    return replace(_data(node), ids=_run(node)[0])


@translates("Slice", "Split")
def picked(node: Node) -> list[View]:
    if node.operator == "Slice":
        _check_slice(node)
    return [View(_at_ends(node.tracer, ids), _data(node).dtype) for ids in _run(node)]


@evaluates("Squeeze", "Unsqueeze")
def _squeezed(node: Node, x: Array) -> Array:
    """Before opset 13 the reference takes the axes one at a time, which is wrong unless they are sorted."""
    axes = node.setting("axes", 1)
    if node.operator == "Unsqueeze":
        return np.expand_dims(x, axes)
    return x.squeeze(None if axes in (None, []) else tuple(np.ravel(axes)))


@evaluates("Slice")
def _sliced(node: Node, x: Array) -> Array:
    """The reference slices as Python does. Going backwards, ONNX clamps a start before the first value to it."""
    starts = node.setting("starts", 1)
    axes = node.setting("axes", 3, range(len(starts)))
    steps = node.setting("steps", 4, [1] * len(starts))
    slices = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, node.setting("ends", 2), steps, strict=True):
        # ONNX Runtime reads the largest integer as "to the end" in either direction.
        slices[axis] = slice(max(start, -x.shape[axis]), None if end in LARGEST_INTEGERS else end, step)
    return x[tuple(slices)]


@translates("Concat")
def _concat(node: Node) -> View:
    views = [value for value in node.inputs if isinstance(value, View)]
    if len(views) < len(node.inputs):
        raise Refusal("it joins a constant to the data")
    return View(node.evaluated([view.ids for view in views])[0], views[0].dtype)


@translates("Pad")
def _pad(node: Node) -> View:
    x, mode = _data(node), node.only("mode", "constant", "edge", "reflect", "wrap")
    pads, axes = node.setting("pads", 1), node.setting("axes", 3, range(x.ndim))
    if mode == "constant" and np.any(node.setting("value", 2, 0)):
        raise Refusal("it pads with a value other than 0")
    if min(pads, default=0) < 0:
        raise Refusal("it has negative padding")
    widths = np.zeros((x.ndim, 2), int)
    widths[list(axes)] = np.reshape(pads, (2, -1)).T
    if mode != "constant":
        return View(np.pad(x.ids, widths, mode), x.dtype)
    return View(np.pad(x.ids, widths) | np.pad(node.tracer.codes(x.ids), widths, "edge"), x.dtype)


@translates("Dropout")
def _dropout(node: Node) -> View:
    """Outside training it does nothing, whatever its ratio and seed."""
    node.attribute("ratio"), node.attribute("seed")
    if node.constant(2, False):
        raise Refusal("it is in training mode")
    return _data(node)


@translates("Cast", "CastLike")
def _cast(node: Node) -> Value:
    node.attribute("saturate"), node.attribute("round_mode")  # these concern 8-bit floats, which are refused
    x, like = node.inputs[0], node.given(1)
    dtype = np.dtype(onnx.helper.tensor_dtype_to_np_dtype(node.attribute("to")) if like is None else like.dtype)
    assert x is not None
    if not isinstance(x, View):
        return x.astype(dtype)
    is_exact = dtype == x.dtype or (x.dtype.kind in "biu" and dtype in (np.int32, np.int64))
    sources = {layer for layer, _ in node.tracer.owners(x.ids >> node.tracer.bits)}
    if x.dtype in FLOATS and dtype in (np.int32, np.int64) and all(layer.cell == RAW for layer in sources):
        node.tracer.counting |= sources  # as Keras takes tokens; a call refuses those that are not whole
    elif x.dtype.kind == "i" and dtype in FLOATS and sources & node.tracer.counting:
        raise Refusal("it takes numbers that an earlier `Cast` has rounded")
    elif not (dtype in FLOATS or is_exact):
        raise Refusal(f"it rounds {x.dtype} to {dtype}")
    return replace(x, dtype=dtype)


def _data(node: Node) -> View:
    if not isinstance(x := node.inputs[0], View):
        raise Refusal("the data decides where a constant's values go")
    return x


def _run(node: Node) -> list[Array]:
    return node.evaluated([_data(node).ids, *map(node.constant, range(1, len(node.inputs)))])


def _check_slice(node: Node) -> None:
    """A bound such as 100 keeps all of a short trial sequence, but not of every sequence."""
    x, tracer = _data(node), node.tracer
    starts, ends = node.setting("starts", 1), node.setting("ends", 2)
    steps, rows = np.divmod(tracer.codes(x.ids), tracer.batch)
    for number, axis in enumerate(node.setting("axes", 3, range(len(starts)))):
        if any(free and np.diff(codes, axis=axis).any() for free, codes in zip(node.free, (rows, steps), strict=True)):
            for position, bound in ((1, starts[number]), (2, ends[number])):
                if 1 < abs(bound) < ENDLESS and not any(node.from_shape[position : position + 1]):
                    raise Refusal(f"it cuts an axis of free size at {bound}")


def _at_ends(tracer: Tracer, ids: Array) -> Array:
    """Where only the first or the last step is left, that is one value for the sequence."""
    steps, rows = np.divmod(tracer.codes(ids), tracer.batch)
    if not ids.size or steps.min() != steps.max() or steps.max() not in (1, tracer.steps):
        return ids
    tracer.ends_time = True
    units = ids >> tracer.bits
    for layer, mask in list(tracer.owners(units)):
        units[mask] += tracer.at_end(tracer.real(layer), first=bool(steps.max() == 1)).offset - layer.offset
    return np.asarray(units << tracer.bits | rows)
