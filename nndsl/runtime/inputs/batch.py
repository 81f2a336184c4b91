"""Checks the caller's arrays. Kernels test no bounds, so all that they rely on is settled here."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nndsl.errors import ZooError, error_context, listing, suggestion
from nndsl.graph.activations import is_binary, threshold_levels
from nndsl.graph.clocks import show_clock
from nndsl.graph.ir import Graph, Layer
from nndsl.lower.axes import lengths_name
from nndsl.lower.forward import target_name
from nndsl.memory import check_memory
from nndsl.runtime.inputs.preparation import Scaling
from nndsl.tensor.program import Array, Extents

LARGEST_COUNT = 2**24  # float32 counts exactly up to here
VALUES_CHECKED_AT_ONCE = 2**20
FOR_TEXT = "number the classes and encode the categories, or let `nndsl train` or a scikit-learn pipeline do so"
OWN_CLOCK = "give one of them a `clock=` of its own in the spec"

Clock = str | None
Convert = Callable[[str, Array, np.dtype[Any], Scaling | None], Array]
"""Makes the named array ready for the kernels, as `as_input` does."""


def numeric(values: object, what: str) -> Array:
    """Anything array-like as an array of real numbers. Missing and masked values become NaN."""
    try:
        array = np.asarray(values)
        if array.dtype == object and hasattr(values, "to_numpy"):  # pandas, with mixed or nullable columns
            array = values.to_numpy(float, na_value=np.nan)
    except (ValueError, TypeError, RuntimeError) as error:
        hint = "pad sequences to one length, and give `lengths=`" if "inhomogeneous" in str(error) else None
        hint = FOR_TEXT if "string" in str(error) else hint
        raise ZooError(f"cannot read {what} as an array of numbers: {error}", hint=hint) from None
    if array.dtype.kind not in "biuf":
        kind, hint = ("text", FOR_TEXT) if array.dtype.kind in "US" else (str(array.dtype), None)
        raise ZooError(f"{what} must hold real numbers, not {kind}", hint=hint)
    if np.ma.is_masked(values):
        return np.ma.filled(np.ma.asarray(values, float), np.nan)
    return array


def by_layer(values: object, usual: list[Layer], allowed: Mapping[str, Layer], kind: str) -> dict[str, Array]:
    """A dict by layer name as it is, or a single array as that of the one `usual` layer."""
    if not isinstance(values, Mapping):
        if len(usual) != 1:
            message = f"give a dict with the {kind} of each of {listing(layer.name for layer in usual)}"
            raise ZooError(message if usual else f"this network takes no {kind}")
        values = {usual[0].name: values}
    for name in values:
        if name not in allowed:
            raise ZooError(f"`{name}` is not a layer that takes {kind}", hint=suggestion(str(name), allowed))
    return {name: numeric(array, f"the {kind} for `{name}`") for name, array in values.items()}


def data_of(graph: Graph, x: object) -> dict[str, Array]:
    data = by_layer(x, list(graph.inputs), graph.layers, "data")
    if not data:
        raise ZooError("no data is given")
    return data


def data_for_inputs(graph: Graph, x: object, taker: str) -> dict[str, Array]:
    """Where no layer can be clamped or left out. `taker` is the start of the error message."""
    data = data_of(graph, x)
    if data.keys() != {layer.name for layer in graph.inputs}:
        raise ZooError(f"{taker} for every input, and for no other layer")
    return data


def targets_of(supervised: Sequence[Layer], y: object) -> dict[str, Array]:
    outputs = {output.name: output for output in supervised if not output.target}
    targets = {} if y is None else by_layer(y, list(outputs.values()), outputs, "targets")
    if missing := outputs.keys() - targets.keys():
        raise ZooError(f"no targets are given for {listing(sorted(missing))}", hint="pass them as `y`")
    return targets


def _leading(layer: Layer) -> int:
    """The number of axes before a layer's own: batch, and perhaps time."""
    return 1 + layer.per_step


def shapes_to_bind(
    graph: Graph, data: Mapping[str, Array], targets: Mapping[str, Array], lengths: object
) -> dict[str, tuple[int, ...]]:
    """The shapes that data gives to inputs and outputs that have none."""
    shapes: dict[str, tuple[int, ...]] = {}
    ends = lengths_by_clock(graph, data, lengths)
    for name, array in (*data.items(), *targets.items()):
        layer = graph.layers[name]
        if layer.shape is not None or not (layer.is_input or name in targets):
            continue
        final = layer.cell.final_function if name in targets else None
        is_classes = final == "softmax" or (name in targets and _looks_like_classes(layer, array))
        if array.ndim == _leading(layer) and (layer.cell.encoding == "tokens" or is_classes):
            valid = _valid(ends[layer.clock], *array.shape) if layer.clock in ends and layer.per_step else None
            _check_numbers(layer, array, valid, "class" if name in targets else "token", LARGEST_COUNT)
            shapes[name] = (max(2, int((array if valid is None else array[valid]).max(initial=0)) + 1),)
        elif array.ndim > _leading(layer) and layer.cell.encoding != "tokens":
            shapes[name] = array.shape[_leading(layer) :]
        elif array.ndim == _leading(layer) and name in targets and is_binary(layer):
            shapes[name] = (1,)
        else:
            raise _wrong_shape(layer, array, () if layer.cell.encoding == "tokens" else ("units",), name in targets)
    return shapes


def _looks_like_classes(output: Layer, array: Array) -> bool:
    """Integers that leave out no number from 0 up: others are more likely amounts that lack their axis."""
    if array.dtype.kind not in "biu" or array.ndim != _leading(output) or output.cell.final_function == "sigmoid":
        return False
    found = np.unique(array)
    return len(found) > (2 if is_binary(output) else 1) and np.array_equal(found, np.arange(len(found)))


def open_sizes(graph: Graph, data: Mapping[str, Array]) -> dict[str, tuple[int, ...]]:
    """Checks the data's shapes, and gives those of the layers that have a `?`."""
    shapes = {}
    for name, array in data.items():
        layer = graph.layers[name]
        check_shape(layer, array)
        if None in (layer.shape or ()):
            shapes[name] = array.shape[_leading(layer) :]
    return shapes


def check_shape(layer: Layer, array: Array) -> None:
    is_bare_index = layer.cell.encoding == "index" and array.shape[_leading(layer) :] != (1,)
    wanted = () if layer.cell.encoding == "tokens" or is_bare_index else layer.shape or ()
    found = array.shape[_leading(layer) :]
    has_rank = array.ndim == _leading(layer) + len(wanted)
    if not has_rank or 0 in found or any(size not in (None, given) for size, given in zip(wanted, found, strict=True)):
        raise _wrong_shape(layer, array, wanted, False)


@dataclass
class Batch:
    """Checked arrays, under the names of a program's inputs. `recoded` layers were given in the other two levels.

    `labelled` and `logits` are as in `Mode`. `masks` mark the steps that are not padding, as (rows, steps), for each
    clock that has lengths. `steps` are those that each clock had before all were padded to the longest.
    """

    extents: Extents
    arrays: dict[str, Array] = field(default_factory=dict)
    labelled: frozenset[str] = frozenset()
    logits: bool = False
    masks: dict[Clock, Array] = field(default_factory=dict)
    steps: dict[Clock, int] = field(default_factory=dict)
    recoded: dict[str, Scaling] = field(default_factory=dict)

    def valid(self, layer: Layer) -> Array | None:
        """The mask of a layer's steps, if it has any padding."""
        return self.masks.get(layer.clock) if layer.per_step else None

    def part(self, rows: slice | Array) -> Batch:
        extents = self.extents._replace(batch=len(range(self.extents.batch)[rows] if isinstance(rows, slice) else rows))
        arrays = {name: array[rows] for name, array in self.arrays.items()}
        return replace(self, extents=extents, arrays=arrays, masks={x: mask[rows] for x, mask in self.masks.items()})


def checked(
    graph: Graph,
    data: Mapping[str, Array],
    targets: Mapping[str, Array],
    lengths: object,
    dtype: np.dtype[Any],
    scaling: Mapping[str, Scaling],
    recoded: dict[str, Scaling],
    clock: int | None,
    convert: Convert,
    steps: int | None = None,
) -> Batch:
    """The data and targets as a `Batch`, with lengths, tokens, classes and delays checked against their ranges.

    `graph` has no open size left, and `open_sizes` has passed the data. A stream has run `clock` steps before,
    and its data is on the main clock alone.
    `steps` is for the clocks whose length nothing else gives.
    """
    labelled = frozenset(name for name, array in targets.items() if _is_labels(graph.layers[name], array))
    batch = timed_batch(graph, data, targets, lengths, dtype, steps, is_stream=clock is not None)
    batch = replace(batch, labelled=labelled, recoded=recoded)
    for name, array in data.items():
        if graph.layers[name].per_step:
            check_longest(graph.layers[name], (clock or 0) + array.shape[1])
            if clock is None:
                _check_shortest(graph.layers[name], batch)
    if len(batch.steps) > 1:
        data, targets = (_on_one_axis(graph, arrays, batch.extents.steps) for arrays in (data, targets))
    for name, array in data.items():
        layer = graph.layers[name]
        if is_tokens := layer.cell.encoding == "tokens":
            _check_numbers(layer, array, batch.valid(layer), "token", layer.sizes[0])
        if name in recoded:  # at once, since a recoding may differ by row, and `convert` may take a few rows at a time
            batch.arrays[name] = (as_input if recoded[name].centre.ndim else convert)(name, array, dtype, recoded[name])
        else:
            batch.arrays[name] = convert(name, array, dtype, None if is_tokens else scaling.get(name))
    for name, backward in graph.indexes:
        if name in data:
            delays = data[name].reshape(data[name].shape[:2])
            _check_delays(name, delays, backward, batch.valid(graph.layers[name]), clock or 0)
    for name, array in targets.items():
        layer = graph.layers[name]
        if name in labelled:
            array = np.where(array == -1, 0, array) if layer.sizes[0] == 1 and threshold_levels(layer.cell) else array
            _check_numbers(layer, array, batch.valid(layer), "class", max(2, layer.sizes[0]))
        batch.arrays[target_name(name)] = convert(name, array, dtype, None if name in labelled else scaling.get(name))
    return batch


def row_slices(array: Array) -> Iterator[slice]:
    """Slices of its rows, so that checking a huge array needs no temporaries of that size."""
    rows = max(1, VALUES_CHECKED_AT_ONCE * len(array) // max(1, array.size))
    return (slice(first, first + rows) for first in range(0, len(array), rows))


def as_input(name: str, array: Array, dtype: np.dtype[Any], scaling: Scaling | None) -> Array:
    if scaling or array.dtype != dtype or not array.flags.c_contiguous:
        check_memory(array.size * dtype.itemsize, f"the data for `{name}`")
    with np.errstate(over="ignore"):
        return np.ascontiguousarray(scaling.applied(array, dtype) if scaling else array, dtype)


def _is_labels(output: Layer, array: Array) -> bool:
    """Whether targets are class numbers, rather than a value for each unit."""
    lead = _leading(output)
    sizes = output.sizes
    if array.ndim >= lead and array.shape[lead:] == sizes:
        return False
    is_integer = array.dtype.kind != "f"
    classifies = output.cell.final_function == "softmax" or is_binary(output) or (is_integer and sizes[0] > 1)
    if not (classifies and array.ndim >= lead and array.shape[lead:] == sizes[1:]):
        raise _wrong_shape(output, array, sizes, True)
    return True


def lengths_by_clock(graph: Graph, given: Collection[str], lengths: object) -> dict[Clock, Array]:
    """`lengths`, which is a dict by layer, or one array for the one clock that the `given` layers run on."""
    if lengths is None:
        return {}
    if not graph.sequential:
        raise ZooError("this network has no time, so it takes no `lengths`")
    fixed = graph.fixed_clocks
    timed = {name: layer for name, layer in graph.layers.items() if layer.per_step and layer.clock not in fixed}
    if fixed and not timed:
        raise ZooError("the steps of this network are the positions of an image, so it takes no `lengths`")
    if not isinstance(lengths, Mapping):
        names = [name for name in given if name in timed] or timed
        if len(by_clock := {timed[name].clock: name for name in reversed(list(names))}) > 1:
            example = ", ".join(f'"{name}": ...' for name in reversed(by_clock.values()))
            message = (
                f"{listing(reversed(by_clock.values()))} run on different clocks, so one array cannot be `lengths`"
            )
            raise ZooError(message, hint=f"give a dict: `lengths={{{example}}}`")
        return {next(iter(by_clock), None): numeric(lengths, "`lengths`")}
    first: dict[Clock, tuple[str, Array]] = {}
    for name, array in by_layer(lengths, [], timed, "lengths").items():
        other, agreed = first.setdefault(timed[name].clock, (name, array))
        if not np.array_equal(array, agreed, equal_nan=True):
            message = f"`{other}` and `{name}` both run on {show_clock(timed[name].clock)}, but their lengths differ"
            raise ZooError(message, hint=OWN_CLOCK)
    return {clock: array for clock, (_, array) in first.items()}


def timed_batch(
    graph: Graph,
    data: Mapping[str, Array],
    targets: Mapping[str, Array],
    lengths: object,
    dtype: np.dtype[Any],
    steps: int | None = None,
    is_stream: bool = False,
) -> Batch:
    """The extents, and each clock's steps and lengths, but no data yet. Several clocks all have lengths."""
    named = [(f"the data for `{name}`", graph.layers[name], array) for name, array in data.items()]
    named += [(f"the targets for `{name}`", graph.layers[name], array) for name, array in targets.items()]
    ends = lengths_by_clock(graph, data, lengths)
    rows = _agreed("rows", [(what, len(array)) for what, _, array in named])
    rows = next((array.size for array in ends.values()), 1) if rows is None else rows
    counts: dict[Clock, int] = {}
    clocks = graph.clocks[:1] if is_stream else graph.clocks
    for clock in clocks or ends:
        sizes = [("what `sequence` gives", graph.fixed_steps[clock])] if clock in graph.fixed_steps else []
        sizes += [(what, array.shape[1]) for what, layer, array in named if layer.per_step and layer.clock == clock]
        count = _agreed("steps", sizes)
        if count is None:
            count = np.nan_to_num(ends[clock]).max(initial=1) if clock in ends else steps
        if count is not None:
            check_steps(count)
            counts[clock] = int(count)
    batch = Batch(Extents(max(counts.values(), default=steps or 1), rows), steps=counts)
    for clock, count in counts.items():
        if clock in ends or len(clocks) > 1:
            own = ends.get(clock, np.full(rows, count))
            with error_context(f"on {show_clock(clock)}") if len(graph.clocks) > 1 else nullcontext():
                batch.masks[clock] = padded(_valid(own, rows, count), batch.extents.steps)
            batch.arrays[lengths_name(graph, clock)] = np.ascontiguousarray(own, dtype)
    return batch


def _agreed(unit: str, sizes: Sequence[tuple[str, int]]) -> int | None:
    """The size that all have, or None if there are none."""
    for what, size in sizes:
        if size != sizes[0][1]:
            raise ZooError(f"there are {sizes[0][1]} {unit} in {sizes[0][0]}, but {size} in {what}")
    return sizes[0][1] if sizes else None


def padded(array: Array, steps: int) -> Array:
    """With zeros after its own steps, to make so many."""
    more = steps - array.shape[1]
    return np.pad(array, [(0, 0), (0, more)] + [(0, 0)] * (array.ndim - 2)) if more else array


def _on_one_axis(graph: Graph, arrays: Mapping[str, Array], steps: int) -> dict[str, Array]:
    """Pads those with time to the steps of the longest clock."""
    timed = {name: x for name, x in arrays.items() if graph.layers[name].per_step and x.shape[1] < steps}
    for name, array in timed.items():
        check_memory(array.nbytes // array.shape[1] * steps, f"`{name}`, padded to {steps:,} steps,")
    return {**arrays, **{name: padded(array, steps) for name, array in timed.items()}}


def check_steps(steps: int) -> None:
    if not 1 <= steps <= LARGEST_COUNT:
        raise ZooError(f"a sequence must have from 1 to {LARGEST_COUNT:,} steps, not {steps:,}")


def check_longest(layer: Layer, steps: int) -> None:
    if layer.longest and steps > layer.longest:
        raise ZooError(f"`{layer.name}` takes at most {layer.longest:,} steps, and this would make {steps:,}")


def _check_shortest(layer: Layer, batch: Batch) -> None:
    if layer.shortest > 1:
        steps = batch.steps[layer.clock]
        fewest = steps if (valid := batch.valid(layer)) is None else valid.sum(1).min(initial=steps)
        if fewest < layer.shortest:
            raise ZooError(f"`{layer.name}` takes at least {layer.shortest:,} steps, and a row has {fewest:,}")


def _valid(array: Array, rows: int, steps: int) -> Array:
    """The mask of the steps that are not padding, as (rows, steps), for these lengths."""
    if array.shape != (rows,):
        raise ZooError(f"`lengths` must have the shape ({rows},), one for each row, not {array.shape}")
    if (place := _first_outside(array, 1, steps, None)) is not None:
        raise ZooError(f"the length {array[place]} of row {place[0]} is not a whole number from 1 to {steps}")
    return np.arange(steps) < array[:, None]


def _check_numbers(layer: Layer, array: Array, valid: Array | None, kind: str, count: int) -> None:
    most = min(count, LARGEST_COUNT) - 1
    for rows in row_slices(array):
        if place := _first_outside(array[rows], 0, most, None if valid is None else valid[rows]):
            where = f"row {rows.start + place[0]}" + (f", step {place[1]}" if layer.per_step else "")
            message = f"the {kind} {array[rows][place]} at {where} of `{layer.name}`"
            raise ZooError(f"{message} is not a whole number from 0 to {most}")


def _check_delays(name: str, delays: Array, backward: bool, valid: Array | None, clock: int) -> None:
    steps = np.arange(delays.shape[1])
    lengths = len(steps) if valid is None else valid.sum(1, keepdims=True)
    most = np.minimum(lengths - 1 - steps if backward else clock + steps, LARGEST_COUNT)
    if (place := _first_outside(delays, 0, most, valid)) is not None:
        where = f"row {place[0]}, step {clock + place[1]}"
        limit = np.broadcast_to(most, delays.shape)[place]
        message = f"the delay {delays[place]} at {where} of `{name}` is not a whole number from 0 to {limit}"
        hint = f"it counts steps towards the {'end' if backward else 'start'} of the sequence, and 0 reads nothing"
        raise ZooError(message, hint=hint)


def _first_outside(array: Array, least: int, most: int | Array, valid: Array | None) -> tuple[int, ...] | None:
    wrong = ~((array >= least) & (array <= most))
    if array.dtype.kind == "f":
        wrong |= array != np.floor(array)
    if valid is not None:
        wrong[~valid] = False
    return first_index(wrong)


def first_index(wrong: Array) -> tuple[int, ...] | None:
    return tuple(np.argwhere(wrong)[0]) if wrong.any() else None


def _wrong_shape(layer: Layer, array: Array, sizes: tuple[object, ...], is_target: bool) -> ZooError:
    axes = ["batch", *["time"] * layer.per_step, *("?" if size is None else str(size) for size in sizes)]
    hint = None
    if array.ndim == len(axes) - 1 and sizes and array.shape[-len(sizes) :] == sizes and not is_target:
        hint = "for one example, add the missing axis: `x[None]`"
    elif array.ndim == len(axes) - 1 and sizes in ((1,), ("units",)):
        hint = "for one value each, add an axis: `[..., None]`"
    what = f"the {'targets' if is_target else 'data'} for `{layer.name}`"
    return ZooError(
        f"{what} must have the shape ({', '.join(axes)}{',' * (len(axes) == 1)}), not {array.shape}", hint=hint
    )
