"""Training data, as the rules take it: a few rows at a time, so that it is never copied whole."""

from __future__ import annotations

import mmap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, cast

import numpy as np

from nndsl.errors import ZooError, counted
from nndsl.graph.ir import Layer
from nndsl.lower.forward import Mode, is_weighting, target_name
from nndsl.lower.storage import Storage
from nndsl.lower.upward import settled_layers
from nndsl.memory import check_memory
from nndsl.runtime.batches import Batch, as_input, first_place
from nndsl.runtime.engine import Engine
from nndsl.runtime.preparation import Scaling
from nndsl.runtime.settling import Settler
from nndsl.tensor.program import Array

BYTES_AT_A_TIME = 2**22
LARGEST_NARROWED = 2**30


@dataclass(frozen=True)
class Unconverted:
    """Stands for an array in a `Batch`. Rows are scaled and given the kernels' type as they are taken."""

    name: str
    array: Array
    dtype: np.dtype[Any]
    scaling: Scaling | None

    @property
    def nbytes(self) -> int:
        return self.array.size * self.dtype.itemsize

    def __getitem__(self, rows: slice | Array) -> Array:
        values, scaling = self.array[rows], self.scaling
        if scaling and not scaling.centre.any() and values.dtype == np.uint8:  # the same bits, in one quick pass
            return np.asarray(np.divide(values, scaling.spread.astype(self.dtype), dtype=self.dtype, order="C"))
        if scaling and values.dtype == self.dtype and not isinstance(rows, slice) and values.flags.c_contiguous:
            with np.errstate(over="ignore"):
                return scaling.applied(values, self.dtype, out=values)  # which is a copy already
        return as_input(self.name, values, self.dtype, scaling)


def as_needed(name: str, array: Array, dtype: np.dtype[Any], scaling: Scaling | None) -> Array:
    """Converts at once only what is small, or what lies in memory and shrinks by it."""
    if (size := array.size * dtype.itemsize) <= BYTES_AT_A_TIME:
        return as_input(name, array, dtype, scaling)
    is_ready = not scaling and array.dtype == dtype and array.flags.c_contiguous
    shrinks = size < array.nbytes and size <= LARGEST_NARROWED and not _is_mapped(array)
    if is_ready or shrinks:
        return as_input(name, array, dtype, scaling)
    return cast(Array, Unconverted(name, array, dtype, scaling))


def for_a_device(name: str, array: Array, dtype: np.dtype[Any], scaling: Scaling | None) -> Array:
    """A GPU is given all the data before the first step, unless that lies on the disk."""
    if _is_mapped(array):
        return cast(Array, Unconverted(name, array, dtype, scaling))
    return as_input(name, array, dtype, scaling)


def _is_mapped(array: object) -> bool:
    return isinstance(array, mmap.mmap) or (array is not None and _is_mapped(getattr(array, "base", None)))


@dataclass(frozen=True)
class Feed:
    """The `chosen` rows of a batch, or all of them. `storage` has the sizes that they give to the network."""

    storage: Storage
    batch: Batch
    chosen: Array | None = None

    def __len__(self) -> int:
        return self.batch.extents.batch if self.chosen is None else len(self.chosen)

    @property
    def rows(self) -> Array:
        """Their numbers in the caller's arrays."""
        return np.arange(len(self)) if self.chosen is None else self.chosen

    @property
    def first(self) -> Feed:
        return self

    def feeds(self) -> Iterator[Feed]:
        yield self

    @property
    def mode(self) -> Mode:
        batch = self.batch
        untaught = any(not x.target and target_name(x.name) not in batch.arrays for x in self.storage.graph.outputs)
        return Mode(
            training=True,
            ragged=batch.valid is not None,
            labelled=batch.labelled,
            logits=batch.logits,
            untaught=untaught,
        )

    @property
    def weightings(self) -> frozenset[str]:
        return frozenset(filter(is_weighting, self.batch.arrays))

    @property
    def is_converted(self) -> bool:
        return not any(isinstance(array, Unconverted) for array in self.batch.arrays.values())

    @property
    def row_size(self) -> int:
        return max(1, sum(array.nbytes for array in self.batch.arrays.values()) // self.batch.extents.batch)

    def with_arrays(self, arrays: dict[str, Array]) -> Feed:
        return replace(self, batch=replace(self.batch, arrays=self.batch.arrays | arrays))

    def with_settled(self, engine: Engine, layers: Sequence[str], seed: int | None = None) -> Feed:
        """With the values of the settling layers that these need, at the weights of the moment."""
        if not settled_layers(self.storage.graph):
            return self
        return Feed(self.storage, Settler(engine, self.storage, self.whole(), seed=seed).batch_for(layers))

    def whole(self) -> Batch:
        if self.chosen is None and self.is_converted:
            return self.batch
        check_memory(len(self) * self.row_size, "all the data at once")
        return self.batch.part(slice(None) if self.chosen is None else self.chosen)

    def pieces(self, size: int | None = None) -> Iterator[tuple[Array, Batch]]:
        """So many rows at a time, with their numbers in the caller's arrays."""
        size = size or max(1, BYTES_AT_A_TIME // self.row_size)
        for first in range(0, len(self), size):
            if self.chosen is None:
                yield np.arange(first, min(first + size, len(self))), self.batch.part(slice(first, first + size))
            else:
                yield (rows := self.chosen[first : first + size]), self.batch.part(rows)

    def first_wrong(self, layer: Layer, name: str, is_wrong: Callable[[Array], Array]) -> tuple[int, float] | None:
        """The row and the value, in the array of this name, which belongs to that layer. Padding does not count."""
        for rows, piece in self.pieces() if name in self.batch.arrays else ():
            wrong = is_wrong(piece.arrays[name])
            if piece.valid is not None and layer.per_step:
                wrong[~piece.valid] = False
            if place := first_place(wrong):
                return int(rows[place[0]]), float(piece.arrays[name][place])
        return None

    def check_long_enough(self, what: str = "sequence") -> None:
        longest, valid = self.batch.extents.steps, self.batch.valid
        if valid is not None:
            longest = int(valid.sum(1)[slice(None) if self.chosen is None else self.chosen].max())
        for output in self.storage.graph.outputs:
            if output.ahead >= longest:
                message = f"`{output.name}` looks {output.ahead} ahead, and no {what} has more than"
                raise ZooError(f"{message} {counted(longest, 'step')}", hint="give longer sequences")

    def unfit_row(self) -> str | None:
        for layer in self.storage.graph.layers.values():
            for kind, name in (("data", layer.name), ("targets", target_name(layer.name))):
                if found := self.first_wrong(layer, name, lambda values: ~np.isfinite(values)):
                    return f"row {found[0]} of the {kind} for `{layer.name}` is not finite"
        return None


@contextmanager
def placed(where: str) -> Iterator[None]:
    try:
        yield
    except ZooError as error:
        raise ZooError(f"{where}: {error.message}", error.span, error.hint) from None


class Batches:
    """The caller's iterable, or a function that gives one. `fed` checks each of its items."""

    def __init__(self, source: Iterable[Any] | Callable[[], Iterable[Any]], fed: Callable[[Any], Feed]) -> None:
        self._source, self._fed = source, fed
        self.is_one_shot = isinstance(source, Iterator)
        rest = self._pass()
        self.first = next(rest)
        self._begun: Iterator[Feed] | None = chain([self.first], rest)

    def feeds(self) -> Iterator[Feed]:
        begun, self._begun = self._begun, None
        return begun or self._pass()

    def _pass(self) -> Iterator[Feed]:
        items = self._source if isinstance(self._source, Iterable) else self._source()
        if not isinstance(items, Iterable):
            raise ZooError(f"a function that stands for data must give an iterable, not {type(items).__name__}")
        number = 0
        for number, item in enumerate(items, 1):
            with placed(f"in batch {number:,}"):
                feed = self._fed(item)
            yield feed
        if not number:
            raise ZooError("a pass over the batches gave none", hint="each pass must give them all anew")


Data = Feed | Batches
