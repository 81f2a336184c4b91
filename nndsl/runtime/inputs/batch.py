"""Checks the caller's arrays. Kernels test no bounds, so all that they rely on is settled here."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from nndsl.errors import ZooError, listing, suggestion
from nndsl.graph.activations import is_binary, threshold_levels
from nndsl.graph.ir import Graph, Layer
from nndsl.lower.axes import LENGTHS
from nndsl.lower.forward import target_name
from nndsl.memory import check_memory
from nndsl.runtime.inputs.preparation import Scaling
from nndsl.tensor.program import Array, Extents

LARGEST_COUNT = 2**24  # float32 counts exactly up to here
VALUES_CHECKED_AT_ONCE = 2**20
FOR_TEXT = "number the classes and encode the categories, or let `nndsl train` or a scikit-learn pipeline do so"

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
    for name, array in (*data.items(), *targets.items()):
        layer = graph.layers[name]
        if layer.shape is not None or not (layer.is_input or name in targets):
            continue
        final = layer.cell.final_function if name in targets else None
        is_classes = final == "softmax" or (name in targets and _looks_like_classes(layer, array))
        if array.ndim == _leading(layer) and (layer.cell.encoding == "tokens" or is_classes):
            valid = _valid(lengths, *array.shape) if lengths is not None and layer.per_step else None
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

    `labelled` and `logits` are as in `Mode`.
    """

    extents: Extents
    arrays: dict[str, Array] = field(default_factory=dict)
    labelled: frozenset[str] = frozenset()
    logits: bool = False
    valid: Array | None = None
    recoded: dict[str, Scaling] = field(default_factory=dict)

    def part(self, rows: slice | Array) -> Batch:
        extents = self.extents._replace(batch=len(range(self.extents.batch)[rows] if isinstance(rows, slice) else rows))
        arrays = {name: array[rows] for name, array in self.arrays.items()}
        return replace(self, extents=extents, arrays=arrays, valid=None if self.valid is None else self.valid[rows])


def checked(
    graph: Graph,
    data: Mapping[str, Array],
    targets: Mapping[str, Array],
    lengths: object,
    dtype: np.dtype[Any],
    scaling: Mapping[str, Scaling],
    recoded: dict[str, Scaling],
    clock: int,
    convert: Convert,
) -> Batch:
    """The data and targets as a `Batch`, with lengths, tokens, classes and delays checked against their ranges.

    `graph` has no open size left, and `open_sizes` has passed the data. A stream has run `clock` steps before.
    """
    labelled = frozenset(name for name, array in targets.items() if _is_labels(graph.layers[name], array))
    batch = Batch(extents_of(graph, data, targets, lengths), labelled=labelled, recoded=recoded)
    if lengths is not None:
        batch.valid = _valid(lengths, batch.extents.batch, batch.extents.steps)
        batch.arrays[LENGTHS] = np.ascontiguousarray(lengths, dtype)
    for name, array in data.items():
        layer = graph.layers[name]
        if is_tokens := layer.cell.encoding == "tokens":
            _check_numbers(layer, array, batch.valid, "token", layer.sizes[0])
        if name in recoded:  # at once, since a recoding may differ by row, and `convert` may take a few rows at a time
            batch.arrays[name] = (as_input if recoded[name].centre.ndim else convert)(name, array, dtype, recoded[name])
        else:
            batch.arrays[name] = convert(name, array, dtype, None if is_tokens else scaling.get(name))
    for name, backward in graph.indexes:
        if name in data:
            _check_delays(name, data[name].reshape(data[name].shape[:2]), backward, batch.valid, clock)
    for name, array in targets.items():
        layer = graph.layers[name]
        if name in labelled:
            array = np.where(array == -1, 0, array) if layer.sizes[0] == 1 and threshold_levels(layer.cell) else array
            _check_numbers(layer, array, batch.valid, "class", max(2, layer.sizes[0]))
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


def extents_of(graph: Graph, data: Mapping[str, Array], targets: Mapping[str, Array], lengths: object) -> Extents:
    named = [(f"the data for `{name}`", name, array) for name, array in data.items()]
    named += [(f"the targets for `{name}`", name, array) for name, array in targets.items()]
    timed = [(what, array.shape[1]) for what, name, array in named if graph.layers[name].per_step]
    for unit, sizes in (("rows", [(what, len(array)) for what, _, array in named]), ("steps", timed)):
        for what, size in sizes:
            if size != sizes[0][1]:
                raise ZooError(f"there are {sizes[0][1]} {unit} in {sizes[0][0]}, but {size} in {what}")
    if lengths is not None and not graph.sequential:
        raise ZooError("this network has no time, so it takes no `lengths`")
    steps = timed[0][1] if timed else 1
    if lengths is not None and not timed:
        steps = np.nan_to_num(numeric(lengths, "`lengths`")).max(initial=1)
    check_steps(steps)
    return Extents(int(steps), len(named[0][2]))


def check_steps(steps: int) -> None:
    if not 1 <= steps <= LARGEST_COUNT:
        raise ZooError(f"a sequence must have from 1 to {LARGEST_COUNT:,} steps, not {steps:,}")


def _valid(lengths: object, rows: int, steps: int) -> Array:
    """The mask of the steps that are not padding, as (rows, steps)."""
    array = numeric(lengths, "`lengths`")
    if array.shape != (rows,):
        raise ZooError(f"`lengths` must have the shape ({rows},), one for each row, not {array.shape}")
    if (place := _first_outside(array, 1, steps, None)) is not None:
        raise ZooError(f"the length {array[place]} of row {place[0]} is not a whole number from 1 to {steps}")
    return np.arange(steps) < array[:, None]


def _check_numbers(layer: Layer, array: Array, valid: Array | None, kind: str, count: int) -> None:
    most = min(count, LARGEST_COUNT) - 1
    for rows in row_slices(array):
        if place := _first_outside(array[rows], 0, most, valid[rows] if layer.per_step and valid is not None else None):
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
