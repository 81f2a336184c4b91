"""Converters for operators that only move elements or read shapes. They run on the ids, and add nothing to the spec."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import onnx

from nndsl.onnx.importing.derived import ENDLESS
from nndsl.onnx.importing.elementwise import apply_formula, condition
from nndsl.onnx.importing.ir import Unsupported
from nndsl.onnx.importing.node import EVALUATORS, FLOATS, OnnxNode, OnnxValue, converts
from nndsl.onnx.importing.timing import after_tokens
from nndsl.onnx.importing.tracing import RAW, TAG_BITS, UNKNOWN, Strategy, Traced, Tracer
from nndsl.tensor.program import Array

REARRANGING = ("Identity", "Transpose", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Expand", "Tile")
LARGEST_INTEGERS = (2**31 - 1, 2**63 - 1)


@converts("Shape", "Size")
def _shape(node: OnnxNode) -> list[Array]:
    return node.evaluate([_data(node).ids])


@converts(*REARRANGING, "DepthToSpace", "SpaceToDepth")
def _rearrange(node: OnnxNode) -> Traced:
    return _data(node).moved(lambda ids: _evaluate(node, ids)[0])


@converts("Slice", "Split", "GatherND")
def select(node: OnnxNode) -> list[Traced]:
    if node.operator == "Slice":
        _check_slice(node)
    return [Traced(_at_ends(node.tracer, ids), _data(node).dtype) for ids in _evaluate(node, _data(node).ids)]


@EVALUATORS.register("Squeeze", "Unsqueeze")
def _squeezed(node: OnnxNode, x: Array) -> Array:
    """Before opset 13 the reference takes the axes one at a time, which is wrong unless they are sorted."""
    axes = node.setting("axes", 1)
    if node.operator == "Unsqueeze":
        return np.expand_dims(x, axes)
    return x.squeeze(None if axes in (None, []) else tuple(np.ravel(axes)))


@EVALUATORS.register("Slice")
def _sliced(node: OnnxNode, x: Array) -> Array:
    """The reference slices as Python does. Going backwards, ONNX clamps a start before the first value to it."""
    starts = node.setting("starts", 1)
    axes = node.setting("axes", 3, range(len(starts)))
    steps = node.setting("steps", 4, [1] * len(starts))
    slices = [slice(None)] * x.ndim
    for axis, start, end, step in zip(axes, starts, node.setting("ends", 2), steps, strict=True):
        # ONNX Runtime reads the largest integer as "to the end" in either direction.
        slices[axis] = slice(max(start, -x.shape[axis]), None if end in LARGEST_INTEGERS else end, step)
    return x[tuple(slices)]


@converts("Concat")
def _concat(node: OnnxNode) -> Traced:
    """A constant part is added to zero padding."""
    tracer = node.tracer
    parts: list[Any] = [x if isinstance(x, Traced) else node.constant(n) for n, x in enumerate(node.inputs)]
    like = next(x for x in parts if isinstance(x, Traced))
    if all(isinstance(x, Traced) for x in parts):
        return Traced(node.evaluate([x.ids for x in parts])[0], like.dtype)
    axis = node.attribute("axis") % like.ndim
    is_last = parts[-1] is like
    if is_last and (marked := after_tokens(tracer, np.concatenate(parts[:-1], axis), like, axis)):
        return marked
    padding = tracer.tags(like.ids.take([0], axis))
    ids = [x.ids if isinstance(x, Traced) else np.broadcast_to(padding, x.shape) for x in parts]
    shift = np.concatenate([np.zeros(x.shape, x.dtype) if isinstance(x, Traced) else x for x in parts], axis)
    return _shifted(tracer, Traced(np.concatenate(ids, axis), like.dtype), shift)


@converts("Pad")
def _pad(node: OnnxNode) -> Traced:
    x = _data(node)
    mode = node.one_of("mode", "constant", "edge", "reflect", "wrap")
    pads = node.setting("pads", 1)
    axes = node.setting("axes", 3, range(x.ndim))
    fill = node.setting("value", 2, 0)
    if min(pads, default=0) < 0:
        raise Unsupported("it has negative padding")
    widths = np.zeros((x.ndim, 2), int)
    widths[list(axes)] = np.reshape(pads, (2, -1)).T
    if mode != "constant":
        return Traced(np.pad(x.ids, widths, mode), x.dtype)
    padded = Traced(np.pad(x.ids, widths) | np.pad(node.tracer.tags(x.ids), widths, "edge"), x.dtype)
    return _shifted(node.tracer, padded, np.pad(np.zeros(x.shape, x.dtype), widths, constant_values=fill))


def _shifted(tracer: Tracer, x: Traced, shift: Array) -> Traced:
    return apply_formula(tracer, "{0} + {1}", [x, shift], "Filled") if shift.any() else x


@converts("Dropout")
def _dropout(node: OnnxNode) -> Traced:
    """Outside training it does nothing, whatever its ratio and seed."""
    node.ignore("ratio", "seed")
    if node.constant(2, False):
        raise Unsupported("it is in training mode")
    return _data(node)


@converts("Cast", "CastLike")
def _cast(node: OnnxNode) -> OnnxValue:
    x = node.inputs[0]
    dtype = cast_type(node)
    assert x is not None
    if not isinstance(x, Traced):
        return x.astype(dtype)
    if dtype.kind == "b" and x.dtype.kind != "b":
        return condition(node.tracer, "{0} != {1}", [x, np.zeros((), x.dtype)], "Cast")
    is_exact = dtype == x.dtype or (x.dtype.kind in "biu" and dtype in (np.int32, np.int64))
    sources = {layer for layer, _ in node.tracer.owners(x.ids >> TAG_BITS)}
    if x.dtype in FLOATS and dtype in (np.int32, np.int64) and all(layer.cell == RAW for layer in sources):
        node.tracer.rounded |= sources  # as Keras takes tokens; a call refuses those that are not whole
    elif x.dtype.kind == "i" and dtype in FLOATS and sources & node.tracer.rounded:
        raise Unsupported("it takes numbers that an earlier `Cast` has rounded")
    elif not (dtype in FLOATS or is_exact):
        raise Unsupported(f"it rounds {x.dtype} to {dtype}")
    return replace(x, dtype=dtype)


def cast_type(node: OnnxNode) -> np.dtype[Any]:
    node.ignore("saturate", "round_mode")  # these concern 8-bit floats, which are refused
    like = node.input(1)
    return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(node.attribute("to")) if like is None else like.dtype)


def _data(node: OnnxNode) -> Traced:
    if not isinstance(x := node.inputs[0], Traced):
        raise Unsupported("the data decides where a constant's values go")
    return x


def _evaluate(node: OnnxNode, ids: Array) -> list[Array]:
    return node.evaluate([ids, *map(node.constant, range(1, len(node.inputs)))])


def _check_slice(node: OnnxNode) -> None:
    """A bound such as 100 keeps all of a short trial sequence, but not of every sequence."""
    tracer = node.tracer
    ids = _data(node).ids
    starts = node.setting("starts", 1)
    ends = node.setting("ends", 2)
    for number, axis in enumerate(node.setting("axes", 3, range(len(starts)))):
        if any(tracer.free_along(ids, axis)):
            # What a convolution along time has made past the last step is as long for every sequence.
            overhang = (np.moveaxis(ids, axis, -1)[(0,) * (ids.ndim - 1)] >> TAG_BITS == UNKNOWN).sum()
            for position, bound in ((1, starts[number]), (2, ends[number])):
                is_known = any(node.derived[position : position + 1]) or (position, bound) == (2, -overhang)
                if 1 < abs(bound) < ENDLESS and not is_known:
                    raise Unsupported(f"it cuts an axis of free size at {bound}")


def _at_ends(tracer: Tracer, ids: Array) -> Array:
    """Where only the first or the last step is left, that is one value for the sequence."""
    steps, _ = tracer.steps_and_rows(ids)
    clock = tracer.clock_of(ids)
    if not clock or tracer.strategy is Strategy.ROLLING:
        return ids
    if steps.min() != steps.max() or steps.max() - clock.start not in (1, clock.steps):
        return ids
    if first := bool(steps.max() == clock.start + 1):
        clock.check_whole()
    return tracer.without_time(ids, partial(tracer.at_end, first=first))
