"""Operators along time: reductions, convolutions, position tables, and an image's positions as steps."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nndsl.onnx.importing.derived import OTHER_LENGTH, Derived
from nndsl.onnx.importing.ir import DraftArrow, DraftClock, DraftLayer, DraftPort, Unsupported, call_text
from nndsl.onnx.importing.tracing import RAW, TAG_BITS, Traced, Tracer, collapsed
from nndsl.tensor.program import Array

RUNNING = {  # by reduction: a cell whose last step holds it, over the steps from `{0}` on
    "sum": "out = where(time > {0}, out@1, 0) + x",
    "max": "out = where(time > {0}, maximum(out@1, x), x)",
    "mean": "total = where(time > {0}, total@1, 0) + x\nout = total / maximum(time - {0} + 1, 1)",
}
PATCHES = "patches"  # the purpose of the layer that a `sequence` arrow reaches
POSITIONS = "axes place = places\nparam table[place, unit] = 0\nout = table[place=time]"


def reduced_over_time(tracer: Tracer, x: Traced, axis: int, function: str) -> Traced:
    """The axis stays, with size 1."""
    if not (clock := tracer.clock_along(x.ids, axis)):
        raise Unsupported(f"it takes a {function} over only some steps")

    def summary(layer: DraftLayer) -> DraftLayer:
        if function == "mean" and not clock.skipped:
            return tracer.linear(layer.shape, DraftArrow(layer, "average"), purpose="mean")
        running = DraftLayer(
            layer.shape, {"x": DraftPort([DraftArrow(layer)])}, cell=f"running_{function}", purpose="so_far"
        )
        running.definition = "ports x\n" + RUNNING[function].format("first" if clock.skipped else 0)
        running.arguments = [f"first={clock.skipped}"] * bool(clock.skipped)
        tracer.add(running)
        return tracer.linear(layer.shape, DraftArrow(running, "last"), purpose=function)

    return Traced(tracer.without_time(x.ids.take([0], axis), summary), x.dtype)


def convolved_over_time(
    tracer: Tracer, table: Array, weight: Array, bias: Array | None, delays: Sequence[int], clock: DraftClock
) -> DraftLayer:
    """Each tap of a kernel of (out, in, taps) is a delayed arrow. Those that look ahead reach a backward layer."""
    past: list[DraftArrow] = []
    future: list[DraftArrow] = []
    for tap, delay in enumerate(delays):
        arrows = tracer.weighted(table, weight[:, :, tap], "full")
        if not all(arrow.source.clock for arrow in arrows):
            raise Unsupported("it slides over values that have no steps")
        (past if delay >= 0 else future).extend(replace(arrow, delay=abs(delay)) for arrow in arrows)
    if not past:
        raise Unsupported("its window lies wholly ahead")
    if future:
        past.append(DraftArrow(tracer.linear((len(weight),), *future, backward=True, purpose="ahead")))
    tracer.ends_time = True
    return tracer.linear((len(weight),), *past, bias=bias, clock=clock, purpose="conv")


def by_position(tracer: Tracer, values: Array, derived: Derived | None, like: Traced) -> Traced | Array:
    """A constant that meets `like`: as a layer with a row for each step, if it differs between steps."""
    rank = max(values.ndim, like.ndim)
    ids = like.ids[(None,) * (rank - like.ndim)]
    axes = [axis for axis in range(-values.ndim, 0) if values.shape[axis] > 1 and tracer.clock_along(ids, axis)]
    if not (axes or derived):
        return values
    whole, most = derived.longest(tracer.batch, axes) if derived else (values, None)
    table = collapsed(whole)[0]
    axes = [axis for axis in axes if table.shape[axis] > 1]
    others = [derived.at(derived.reach + 2, OTHER_LENGTH)] if derived and not axes and tracer.is_batch_free else []
    if not axes and all(np.array_equal(table, collapsed(x)[0]) for x in (values, *others)):
        return table if derived and np.broadcast_shapes(ids.shape, values.shape) == ids.shape else values
    if len(axes) != 1:
        raise Unsupported("its constants depend on the batch size or the length")
    (axis,) = axes
    clock = tracer.clock_along(ids, axis)
    assert clock
    clock.check_whole()
    if not np.array_equal(collapsed(values)[0], collapsed(table.take(range(clock.steps), axis))[0]):
        raise Unsupported("its constants depend on the batch size or the length")
    if clock.is_free:
        clock.limit(most or table.shape[axis])
    rows = np.moveaxis(table, axis, 0)
    layer = DraftLayer((rows[0].size,), cell="positions", definition=POSITIONS, clock=clock, purpose="position")
    layer.params["table"] = rows.reshape(len(rows), -1).astype(np.result_type(rows, np.float32), copy=False)
    layer.arguments = [f"places={len(rows)}"]
    units = np.moveaxis(tracer.units(tracer.add(layer)).reshape(1, *rows.shape[1:]), 0, axis)
    return Traced(units << TAG_BITS | collapsed(tracer.tags(ids))[0], values.dtype, layer)


def as_sequence(tracer: Tracer, x: Traced) -> Traced:
    """If the tensor is a spatial layer as (batch, positions, channels), or with positions first, they become steps."""
    image = tracer.first_owner(x.ids.flat[:1] >> TAG_BITS) if x.ndim == 3 else None
    if not image or image.clock or image.cell == RAW or image.positions == 1:
        return x
    in_order = _ids(tracer, tracer.all_tags(None), tracer.units(image).reshape(image.shape[0], -1).T)
    for axis in (1, 0):
        if np.array_equal(x.ids.swapaxes(1, axis), in_order):
            return _sequence(tracer, image, 0, axis, x)
    return x


def along_first_axis(tracer: Tracer, x: Traced) -> Traced:
    """Makes steps of the first axis of (places, batch, channels), whatever layers those values are of."""
    factored = tracer.factor(x.ids, [2, 0])
    if not np.array_equal(factored.tags, range(tracer.batch)):
        raise Unsupported("its rows are not those of the batch")
    return _sequence(tracer, tracer.layer_of(factored.table[0]), 0, 0, x)


def after_tokens(tracer: Tracer, tokens: Array, x: Traced, axis: int) -> Traced | None:
    """Puts constant steps, such as a class token, before those that `as_sequence` has just made. Else None."""
    arrow = next(x.layer.arrows, None) if x.layer else None
    if not (x.layer and arrow and arrow.style == "sequence" and x.ndim == 3 and axis in (0, 1)):
        return None
    rows = tokens.swapaxes(1, axis)
    in_order = _ids(tracer, tracer.all_tags(x.layer.clock), tracer.units(x.layer))
    if (rows != rows[0]).any() or not np.array_equal(x.ids.swapaxes(1, axis), in_order):
        return None
    padded = _sequence(tracer, arrow.source, len(rows[0]), axis, x)
    assert padded.layer
    params = {f"token{n or ''}": row for n, row in enumerate(rows[0])}
    choice = "".join(f"where(time == {n}, {name}, " for n, name in enumerate(params)) + "x" + ")" * len(params)
    definition = "\n".join(["ports x", *(f"param {name} = 0" for name in params), f"out = {choice}"])
    ports = {"x": DraftPort([DraftArrow(padded.layer)])}
    layer = DraftLayer(padded.layer.shape, ports, "", params, "class_token", definition=definition, purpose="marked")
    tracer.add(layer)
    return Traced(padded.ids + (layer.offset - padded.layer.offset << TAG_BITS), x.dtype, layer)


def _sequence(tracer: Tracer, image: DraftLayer, before: int, axis: int, like: Traced) -> Traced:
    def make_layer() -> DraftLayer:
        arrow = DraftArrow(image, call_text("sequence", [f"before={before}"] * bool(before)))
        return tracer.linear(image.shape[:1], arrow, clock=clock, purpose=PATCHES)

    clock = DraftClock(before + image.positions)
    layer = tracer.once(("sequence", image, before), make_layer)
    if layer.clock is clock:
        tracer.add_clock(clock)
    return Traced(_ids(tracer, tracer.all_tags(layer.clock), tracer.units(layer)).swapaxes(1, axis), like.dtype, layer)


def _ids(tracer: Tracer, tags: Array, units: Array) -> Array:
    return np.asarray(tags[..., None] | units << TAG_BITS)
