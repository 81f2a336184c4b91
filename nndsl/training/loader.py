"""The data loader: a caller's arrays or iterable of batches as checked `Shard`s, which are never copied whole."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, cast

import numpy as np

from nndsl.errors import ZooError, counted, error_context, listing
from nndsl.graph.ir import Graph, Layer, settled_layers
from nndsl.graph.learning import rules_of
from nndsl.lower.forward import Mode, is_weighting, target_name
from nndsl.lower.variables import WeightLayout
from nndsl.memory import check_memory
from nndsl.runtime.engine import Engine
from nndsl.runtime.inputs.batch import Batch, as_input, data_of, first_index, targets_of
from nndsl.runtime.inputs.preparation import Scaling
from nndsl.runtime.settling import Settler
from nndsl.runtime.state import ModelState
from nndsl.tensor.program import Array, Extents

BYTES_AT_A_TIME = 2**22  # a chunk of converted rows stays in the cache
LARGEST_NARROWED = 2**30  # in bytes: a larger array is not worth a second copy in memory
WORK_WORTH_TRIMMING = 2**27  # multiply-adds in a row: milliseconds, beside which a call of its own costs nothing
Arrays = dict[str, Array]


@dataclass(frozen=True)
class LazyArray:
    """Stands for an array in a `Batch`. Rows are scaled and cast to the kernels' type as they are indexed."""

    name: str
    array: Array
    dtype: np.dtype[Any]
    scaling: Scaling | None

    @property
    def nbytes(self) -> int:
        return self.array.size * self.dtype.itemsize

    def __getitem__(self, rows: slice | Array) -> Array:
        values = self.array[rows]
        scaling = self.scaling
        if scaling and not scaling.centre.any() and values.dtype == np.uint8:  # the same bits, in one quick pass
            return np.asarray(np.divide(values, scaling.spread.astype(self.dtype), dtype=self.dtype, order="C"))
        if scaling and values.dtype == self.dtype and not isinstance(rows, slice) and values.flags.c_contiguous:
            with np.errstate(over="ignore"):
                return scaling.applied(values, self.dtype, out=values)  # which is a copy already
        return as_input(self.name, values, self.dtype, scaling)


def lazy_input(name: str, array: Array, dtype: np.dtype[Any], scaling: Scaling | None) -> Array:
    """Converts at once only what is small, or what lies in memory and shrinks by it."""
    if (size := array.size * dtype.itemsize) <= BYTES_AT_A_TIME:
        return as_input(name, array, dtype, scaling)
    is_ready = not scaling and array.dtype == dtype and array.flags.c_contiguous
    shrinks = size < array.nbytes and size <= LARGEST_NARROWED and not _is_mapped(array)
    if is_ready or shrinks:
        return as_input(name, array, dtype, scaling)
    return cast(Array, LazyArray(name, array, dtype, scaling))


def device_input(name: str, array: Array, dtype: np.dtype[Any], scaling: Scaling | None) -> Array:
    """A GPU is given all the data before the first step, unless that lies on the disk."""
    if _is_mapped(array):
        return cast(Array, LazyArray(name, array, dtype, scaling))
    return as_input(name, array, dtype, scaling)


def _is_mapped(array: object) -> bool:
    return isinstance(array, mmap.mmap) or (array is not None and _is_mapped(getattr(array, "base", None)))


@dataclass(frozen=True)
class Shard:
    """Checked examples that are at hand together: all those of arrays, or one batch of an iterable.

    Only the `chosen` rows count, if given. `layout` has the sizes that they give to the network. A shard is also a
    `DataLoader` of itself.
    """

    layout: WeightLayout
    batch: Batch
    chosen: Array | None = None

    def __len__(self) -> int:
        return self.batch.extents.batch if self.chosen is None else len(self.chosen)

    @property
    def rows(self) -> Array:
        """Their numbers in the caller's arrays."""
        return np.arange(len(self)) if self.chosen is None else self.chosen

    @property
    def first(self) -> Shard:
        return self

    def shards(self) -> Iterator[Shard]:
        yield self

    @property
    def mode(self) -> Mode:
        batch = self.batch
        no_targets = any(not x.target and target_name(x.name) not in batch.arrays for x in self.layout.graph.outputs)
        ragged = bool(batch.masks)
        return Mode(training=True, ragged=ragged, labelled=batch.labelled, logits=batch.logits, no_targets=no_targets)

    @property
    def weightings(self) -> frozenset[str]:
        """The names of its arrays of class and sample weights."""
        return frozenset(filter(is_weighting, self.batch.arrays))

    @property
    def is_converted(self) -> bool:
        return not any(isinstance(array, LazyArray) for array in self.batch.arrays.values())

    @property
    def row_size(self) -> int:
        """In bytes."""
        return max(1, sum(array.nbytes for array in self.batch.arrays.values()) // self.batch.extents.batch)

    @cached_property
    def is_worth_trimming(self) -> bool:
        """Whether it is ragged, and its steps are so dear that each batch should end with its own longest row."""
        graph = self.layout.graph
        is_dear = graph.weight_count * self.batch.extents.steps >= WORK_WORTH_TRIMMING
        return is_dear and len(self.batch.masks) == 1 and graph.has_one_length

    def with_arrays(self, arrays: dict[str, Array]) -> Shard:
        return replace(self, batch=replace(self.batch, arrays=self.batch.arrays | arrays))

    def with_settled(self, engine: Engine, layers: Sequence[str], seed: int | None = None) -> Shard:
        """With the values of the settling layers that these need, at the weights of the moment."""
        if not settled_layers(self.layout.graph):
            return self
        return Shard(self.layout, Settler(engine, self.layout, self.whole(), seed=seed).batch_for(layers))

    def whole(self) -> Batch:
        if self.chosen is None and self.is_converted:
            return self.batch
        check_memory(len(self) * self.row_size, "all the data at once")
        return self.batch.part(slice(None) if self.chosen is None else self.chosen)

    def chunks(self, size: int | None = None) -> Iterator[tuple[Array, Batch]]:
        """So many rows at a time, with their numbers in the caller's arrays."""
        size = size or max(1, BYTES_AT_A_TIME // self.row_size)
        for first in range(0, len(self), size):
            if self.chosen is None:
                yield np.arange(first, min(first + size, len(self))), self.batch.part(slice(first, first + size))
            else:
                yield (rows := self.chosen[first : first + size]), self.batch.part(rows)

    def first_wrong(self, layer: Layer, name: str, is_wrong: Callable[[Array], Array]) -> tuple[int, float] | None:
        """The row and the value, in the array of this name, which belongs to that layer. Padding does not count."""
        for rows, chunk in self.chunks() if name in self.batch.arrays else ():
            wrong = is_wrong(chunk.arrays[name])
            if (valid := chunk.valid(layer)) is not None:
                wrong[~valid] = False
            if place := first_index(wrong):
                return int(rows[place[0]]), float(chunk.arrays[name][place])
        return None

    def check_long_enough(self, what: str = "sequence") -> None:
        for output in self.layout.graph.outputs:
            longest = self.batch.extents.steps
            if (valid := self.batch.valid(output)) is not None:
                longest = int(valid.sum(1)[slice(None) if self.chosen is None else self.chosen].max())
            if output.ahead >= longest:
                message = f"`{output.name}` looks {output.ahead} ahead, and no {what} has more than"
                raise ZooError(f"{message} {counted(longest, 'step')}", hint="give longer sequences")

    def non_finite_row(self) -> str | None:
        """A hint that names the first row with NaN or infinity, if there is one."""
        for layer in self.layout.graph.layers.values():
            for kind, name in (("data", layer.name), ("targets", target_name(layer.name))):
                if found := self.first_wrong(layer, name, lambda values: ~np.isfinite(values)):
                    return f"row {found[0]} of the {kind} for `{layer.name}` is not finite"
        return None


class IterableLoader:
    """The caller's iterable of batches, or a function that gives one. `check` makes a shard of each item.

    The first is read at once, for its shapes, and is not lost to the first epoch.
    """

    def __init__(self, source: Iterable[Any] | Callable[[], Iterable[Any]], check: Callable[[Any], Shard]) -> None:
        self._source = source
        self._check = check
        self.is_one_shot = isinstance(source, Iterator)
        rest = self._pass()
        self.first = next(rest)
        self._begun: Iterator[Shard] | None = chain([self.first], rest)

    def shards(self) -> Iterator[Shard]:
        begun = self._begun
        self._begun = None
        return begun or self._pass()

    def _pass(self) -> Iterator[Shard]:
        items = self._source if isinstance(self._source, Iterable) else self._source()
        if not isinstance(items, Iterable):
            raise ZooError(f"a function that stands for data must give an iterable, not {type(items).__name__}")
        number = 0
        for number, item in enumerate(items, 1):
            with error_context(f"in batch {number:,}"):
                shard = self._check(item)
            yield shard
        if not number:
            raise ZooError("a pass over the batches gave none", hint="each pass must give them all anew")


DataLoader = Shard | IterableLoader


def by_layers(
    model: ModelState, x: object, y: object, lengths: object, supervised: bool
) -> tuple[Arrays, Arrays, object]:
    """A caller's examples as data and targets by layer name, and lengths."""
    graph = model.spec.graph
    x = model.by_column(x)
    if model.edges:
        x, y, lengths = model.edges.examples(graph, x, y, lengths)
    has_length = y is not None or lengths is not None
    if not (graph.inputs or all(x.in_order or (x.supervised and has_length) for x in rules_of(graph).values())):
        hint = "in Python, give `fit` targets as `y=`, or `lengths=` if the outputs have a `target=`"
        raise ZooError("this network has no input, so it has no data to learn from", hint=hint if supervised else None)
    targets = targets_of(graph.outputs if supervised else (), y)
    data = {} if x is None and not graph.inputs else data_of(graph, {} if x is None else x)
    if data and not graph.inputs:
        raise ZooError("this network has no input, so it takes no data", hint="give `steps=`, or only targets as `y=`")
    if data.keys() != {layer.name for layer in graph.inputs}:
        raise ZooError(f"training takes data for {listing(layer.name for layer in graph.inputs)}, and no other layer")
    if any(array.ndim and not len(array) for array in data.values()):
        raise ZooError("the data has no rows")
    return data, targets, lengths


def shard_of(
    model: ModelState,
    data: Arrays,
    targets: Arrays,
    lengths: object,
    is_training: bool = True,
    steps: int | None = None,
) -> Shard:
    """Checks examples. They give the model any sizes that it lacks and, in training, the coding of its patterns.

    `steps` stands for them in a network that takes none: the length of one sequence or, with no time, a number of rows.
    """
    if not (data or targets or steps) and lengths is None:
        hint = "write `train online(steps=1000)`, or give `steps=` or `--steps`" if is_training else "give `lengths=`"
        raise ZooError("this network has no input, and nothing says how many steps to run", hint=hint)
    model.take_shapes(data, targets, lengths)
    if waiting := [output.name for output in model.spec.graph.outputs if output.shape is None]:
        message = f"no `train` line takes targets, so nothing gives {listing(waiting)} a size"
        raise ZooError(message, hint="write the size in the spec")
    convert = device_input if model.target == "cuda" else lazy_input
    scaling = model.preparation.scaling
    layout, batch = model.engine.prepare(
        data, targets, lengths, scaling, convert=convert, is_training=is_training, steps=steps
    )
    if steps and not layout.graph.sequential:
        batch.extents = Extents(1, steps)
    batch.logits = model.is_imported  # ONNX names no loss, and classifiers are exported without their softmax
    (shard := Shard(layout, batch)).check_long_enough()
    return shard


def unpacked(item: object) -> tuple[object, object, object]:
    """`x`, `(x,)`, `(x, y)` or `(x, y, lengths)`, as all three. PyTorch's loader makes lists of tuples."""
    if not (isinstance(item, tuple) or (isinstance(item, list) and item and _is_data(item[0]))):
        return item, None, None
    if not 1 <= len(item) <= 3:
        raise ZooError(f"examples come as `x`, `(x, y)` or `(x, y, lengths)`, not as {len(item)} things")
    x, y, lengths = [*item, None, None][:3]
    return x, y, lengths


def are_batches(graph: Graph, x: Any, supervised: bool) -> bool:
    """A list could also be the rows of an array. It holds batches only where it could not be that."""
    if isinstance(x, np.ndarray | str | bytes) or _is_data(x):
        return False
    if not isinstance(x, Sequence):
        return isinstance(x, Iterable) or callable(x)
    if not (x and _is_data(first := x[0][0] if isinstance(x[0], tuple | list) and x[0] else x[0])):
        return False
    if supervised and any(not output.target for output in graph.outputs):
        return first is not x[0]  # each must bring its targets
    if isinstance(first, Mapping):
        return True
    return any(
        len(first.shape) == 1 + layer.per_step + (layer.cell.encoding != "tokens") * len(layer.shape or ())
        for layer in graph.inputs
        if layer.shape or layer.cell.encoding == "tokens"
    )


def _is_data(x: object) -> bool:
    return isinstance(x, Mapping) or bool(len(getattr(x, "shape", ())))
