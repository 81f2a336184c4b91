"""The pairs of a sparse weight: in CSR form as users see them, and in ELLPACK form as programs read them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nndsl.memory import check_memory
from nndsl.tensor.leaves import ConstantTable
from nndsl.tensor.program import Array

BYTES_FOR_A_SLOT = 20  # of ELLPACK: its source and its value, and a copy of each while they are laid out


@dataclass(frozen=True, eq=False)
class SparsePattern:
    """Row `n`, a target unit, has the entries from `starts[n]` to `starts[n + 1]`, with their `columns` in order.

    `delays` has the steps of each entry, if the arrow gives each pair its own.
    """

    starts: Array
    columns: Array  # int32, which holds the size of any layer
    width: int  # the source's units
    delays: Array | None = None
    _ellpacks: dict[tuple[tuple[int, ...], bool], Ellpack] = field(default_factory=dict, init=False, repr=False)

    @classmethod
    def at_places(cls, places: Array, shape: Sequence[int]) -> SparsePattern:
        """From the entries' places in the flattened matrix, in order."""
        height, width = shape
        columns = np.remainder(places, width, out=np.empty(len(places), np.int32), casting="unsafe")
        return cls(np.searchsorted(places, np.arange(height + 1) * width), columns, width)

    @classmethod
    def of_matrix(cls, matrix: Any) -> tuple[Array, SparsePattern]:
        """The entries and the pattern of a sparse array, or of what is not zero in a dense one. Both are copies."""
        from scipy.sparse import csr_array

        rows = csr_array(matrix, copy=True)
        rows.sum_duplicates()
        return rows.data, cls(rows.indptr, rows.indices.astype(np.int32, copy=False), rows.shape[1])

    @property
    def count(self) -> int:
        return len(self.columns)

    @cached_property
    def rows(self) -> Array:
        return self.rows_between(0, self.count)

    def rows_between(self, first: int, end: int) -> Array:
        """The row of each of these entries."""
        return np.repeat(np.arange(len(self.starts) - 1, dtype=np.int32), np.diff(self.starts.clip(first, end)))

    def places(self) -> Array:
        """The inverse of `at_places`."""
        return np.asarray(self.rows_between(0, self.count) * np.int64(self.width) + self.columns)

    @cached_property
    def distinct_delays(self) -> tuple[int, ...]:
        """In order. With no pair it is one step, so that the arrow still has a source to read."""
        assert self.delays is not None
        is_used = np.zeros(self.delays.max(initial=1) + 1, bool)
        is_used[self.delays] = True
        return tuple(np.flatnonzero(is_used).tolist()) or (1,)

    def has_pairs_of(self, other: SparsePattern) -> bool:
        return self is other or (
            np.array_equal(self.starts, other.starts) and np.array_equal(self.columns, other.columns)
        )

    def same_as(self, other: SparsePattern) -> bool:
        return self is other or (self.has_pairs_of(other) and np.array_equal(self.delays, other.delays))  # type: ignore[arg-type]

    def matrix(self, entries: Array) -> Any:
        """A `scipy.sparse.csr_array` of these entries, with its own copy of the pattern."""
        return _csr(entries, self.columns.copy(), self.starts, self.width)

    def ellpack(self, ports: tuple[int, ...], transposed: bool, key: str) -> Ellpack:
        """For an arrow into ports of so many units. It is worked out once."""
        if (ports, transposed) not in self._ellpacks:
            found = self._arranged(ports, transposed)
            found.check_fits(key)
            self._ellpacks[ports, transposed] = found
        return self._ellpacks[ports, transposed]

    def _arranged(self, ports: tuple[int, ...], transposed: bool) -> Ellpack:
        if self.delays is None and not transposed:
            return Ellpack(ports, np.diff(self.starts), self.columns)
        sources, width = self.columns, self.width
        if self.delays is not None:
            width *= len(self.distinct_delays)
            offsets = np.zeros(self.distinct_delays[-1] + 1, _index_type(width))
            offsets[list(self.distinct_delays)] = np.arange(0, width, self.width)
            sources = offsets[self.delays] + sources
        numbered = _csr(np.arange(self.count, dtype=_index_type(self.count)), sources, self.starts, width)
        numbered = numbered.T.tocsr() if transposed else numbered
        numbered.sort_indices()
        return Ellpack(ports, np.diff(numbered.indptr), numbered.indices, numbered.data)


@dataclass(frozen=True, eq=False)
class Ellpack:
    """A matrix for each port, with a column for each unit: its entries by rising source, and then padding.

    With a delay for each pair, the sources are those of all `distinct_delays`, side by side.
    """

    ports: tuple[int, ...]  # the units of each
    lengths: Array  # the entries of each unit
    sources: Array  # of those entries, unit after unit
    order: Array | None = None  # their numbers in the pattern, unless they lie as they do there

    @cached_property
    def depth(self) -> int:
        return max(1, int(self.lengths.max()))

    @cached_property
    def indexes(self) -> list[ConstantTable]:
        """For each port, the source of each entry, and -1 in the padding."""
        return [ConstantTable(np.ascontiguousarray(index)) for index in self._padded(self.sources, -1)]

    def packed(self, entries: Array) -> list[Array]:
        return self._padded(entries if self.order is None else entries[self.order], 0)

    def unpacked(self, matrices: Sequence[Array]) -> Array:
        """The inverse of `packed`."""
        held = np.concatenate(
            [values.T[used] for values, used in zip(matrices, self._by_port(self._used()), strict=True)]
        )
        if self.order is None:
            return held
        entries = np.empty_like(held)
        entries[self.order] = held
        return entries

    def check_fits(self, key: str) -> None:
        """A few hubs can make the padding far larger than the weight."""
        purpose, hint = f"the {len(self.sources):,} pairs of `{key}`", "use fewer pairs"
        if self.depth > 2 * (mean := self.lengths.mean()) + 1:
            hub = f"its row {self.lengths.argmax():,} has {self.depth:,} pairs, and the mean is {mean:,.1f}"
            purpose = f"`{key}` keeps as much room for every unit as for the fullest: {hub}, so it"
            hint = "put the units that have the most sources in a layer of their own"
        check_memory(BYTES_FOR_A_SLOT * self.depth * len(self.lengths), purpose, hint)

    def _used(self) -> Array:
        return np.asarray(np.arange(self.depth) < self.lengths[:, None])

    def _by_port(self, by_unit: Array) -> list[Array]:
        return np.split(by_unit, np.cumsum(self.ports)[:-1])

    def _padded(self, values: Array, fill: int) -> list[Array]:
        by_unit = np.full((len(self.lengths), self.depth), fill, values.dtype)
        by_unit[self._used()] = values
        return [block.T for block in self._by_port(by_unit)]


def _index_type(largest: int) -> type[np.signedinteger[Any]]:
    return np.int32 if largest < 2**31 else np.int64


def _csr(entries: Array, columns: Array, starts: Array, width: int) -> Any:
    """SciPy would widen the columns to the type of the starts."""
    from scipy.sparse import csr_array

    return csr_array((entries, columns, starts.astype(_index_type(len(entries)))), (len(starts) - 1, width))
