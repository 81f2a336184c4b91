"""Fingerprints of the rows that a model has trained on, so that none of them is ever taken into a holdout.

A fingerprint depends on a row's values alone, and so outlasts another seed, row order or file format. A collision
can only keep a new row out of a holdout; it never lets a trained one in.
"""

import math
from collections.abc import Hashable, Iterable, Mapping
from functools import lru_cache

import numpy as np

from nndsl.graph.ir import Graph
from nndsl.memory import check_memory
from nndsl.runtime.inputs.batch import lengths_by_clock
from nndsl.tensor.program import Array

VALUES_AT_A_TIME = 2**16  # stays in the L2 cache while it is converted and hashed
MOST_PENDING_ROWS = 2**20
"""Hashes wait unsorted until they fill 8 MB, or outnumber the sorted ones."""
ARRAY_OVERHEAD = 16
"""What an array takes beside its values, counted in hashes."""
ROWS_SAMPLED = 16
CONTEXT = 16
"""A step of a series is known by this many steps up to it, since single values and tokens recur."""
MOST_STEPS_KEPT = 4096
"""Of a longer series, evenly spaced steps and the last one are enough to tell how far training came."""
MOST_SERIES = 32
"""More sequences than this are held out whole, so their steps need no fingerprints."""
GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2 ** 64 over the golden ratio: its multiples are evenly spread

Arrays = Mapping[str, Array]


def _check_room(count: int) -> None:
    """Hashing and sorting take about four words for each row."""
    check_memory(4 * 8 * count, f"telling {count:,} rows apart", "give the data in batches")


def row_hashes(arrays: Iterable[Array], lengths: Iterable[Array | None] | None = None) -> Array:
    """64 bits for each row of arrays side by side, by multilinear hashing. Numbers count as float32.

    Where an array has `lengths`, its second axis is time, and the padding does not count.
    """
    arrays = list(arrays)
    _check_room(len(arrays[0]))
    total = np.zeros(len(arrays[0]), np.uint64)
    for array, ends in zip(arrays, lengths or [None] * len(arrays), strict=True):
        size = max(1, VALUES_AT_A_TIME // max(1, math.prod(array.shape[1:])))
        total *= GOLDEN
        for first in range(0, len(array), size):
            rows = slice(first, first + size)
            words = _words(array[rows], None if ends is None else ends[rows])
            total[rows] += np.einsum("ij,j->i", words, _multipliers(words.shape[1]))
    return total


def occurrences(hashes: Array) -> Array:
    """For each value, how many equal ones come before it."""
    order = np.argsort(hashes, kind="stable")
    ordered = hashes[order]
    counts = np.empty(len(hashes), np.int64)
    counts[order] = np.arange(len(hashes)) - np.searchsorted(ordered, ordered)
    return counts


def _words(values: Array, lengths: Array | None) -> Array:
    if values.dtype.kind in "USO":
        values = np.ascontiguousarray(values, str)
    else:
        with np.errstate(over="ignore"):
            values = np.add(values, 0, dtype=np.float32, order="C")  # adding makes -0 into 0
        if lengths is not None:
            values[np.arange(values.shape[1]) >= lengths[:, None]] = 0
    return values.reshape(len(values), -1).view(np.uint32)


@lru_cache(16)
def _multipliers(count: int) -> Array:
    """SplitMix64's outputs. They are written out here because saved fingerprints must outlast NumPy's generators."""
    return _mixed(np.arange(1, count + 1, dtype=np.uint64) * GOLDEN)


def _mixed(values: Array) -> Array:
    """The finalizer of SplitMix64."""
    values = (values ^ (values >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    values = (values ^ (values >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return np.asarray(values ^ (values >> np.uint64(31)))


def _fingerprints(hashes: Array) -> Array:
    """Equal rows are numbered, as a table of a few categories holds many that are separate observations."""
    return _mixed(hashes + occurrences(hashes).astype(np.uint64) * GOLDEN).astype(np.uint32)


class SeenRows:
    """The record is not `complete` if the weights came from elsewhere, or from a file that kept none.

    Each method takes unscaled data and targets by layer. In a `series`, the rows are the steps of one sequence.
    """

    def __init__(self, fingerprints: Array | None = None, complete: bool = True) -> None:
        self.complete = complete
        self._merged = np.empty(0, np.uint32) if fingerprints is None else fingerprints
        self._pending: list[Array] = []
        self._pending_rows = 0
        self._last_added: Hashable = None

    def __reduce__(self) -> tuple[object, ...]:
        return SeenRows, (self.fingerprints, self.complete)

    @property
    def is_empty(self) -> bool:
        """Whether the model is known to have trained on nothing."""
        return self.complete and not (self._pending or len(self._merged))

    @property
    def fingerprints(self) -> Array:
        """Sorted, and each once."""
        if self._pending:
            self._merge(*map(_fingerprints, self._pending))
            self._pending = []
            self._pending_rows = 0
        return self._merged

    def add(self, graph: Graph, x: Arrays, y: Arrays, lengths: object, rows: Array | None = None) -> None:
        """Records these `rows`, or all. Sorting is put off, which keeps a short `fit` short."""
        arrays = _in_order(graph, x, y)
        _check_room(len(next(iter(arrays.values()))))
        ends = _lengths_of(graph, x, arrays, lengths)
        key = _checksum(arrays.values(), ends, rows)
        if key == self._last_added:  # as in a loop of `fit(epochs=1)`
            return
        hashes = row_hashes(arrays.values(), ends)
        self._last_added = key
        self._pending.append(hashes if rows is None else hashes[rows])
        self._pending_rows += len(self._pending[-1]) + ARRAY_OVERHEAD
        if len(self._pending) > 1 and self._pending_rows > max(MOST_PENDING_ROWS, len(self._merged)):
            _ = self.fingerprints
        if len(hashes) <= MOST_SERIES and len(graph.clocks) < 2 and all(graph.layers[x].per_step for x in arrays):
            chosen = slice(None) if rows is None else rows
            self._add_steps([array[chosen] for array in arrays.values()], None if ends[0] is None else ends[0][chosen])

    def add_series(self, graph: Graph, x: Arrays, y: Arrays) -> None:
        self._add_steps([array[None] for array in _in_order(graph, x, y, series=True).values()], None)

    def unseen(self, graph: Graph, x: Arrays, y: Arrays, lengths: object, series: bool = False) -> Array | None:
        """Which rows may be held out, or None for all. Of a series, only those after the last one that was seen."""
        if not len(self.fingerprints):
            return None
        arrays = _in_order(graph, x, y, series)
        if series:
            return self._unseen_steps([array[None] for array in arrays.values()], None)
        hashes = row_hashes(arrays.values(), _lengths_of(graph, x, arrays, lengths))
        is_new = ~np.isin(_fingerprints(hashes), self.fingerprints)
        found = len(is_new) - is_new.sum()
        lost = len(self.fingerprints) - found
        # The same table, saved with fewer digits, loses some trained rows and gains as many that only look new.
        return np.zeros_like(is_new) if found > lost >= is_new.sum() / 2 else is_new

    def unseen_steps(self, graph: Graph, x: Arrays, y: Arrays, lengths: object) -> Array | None:
        """Which steps come after all that were seen, in each of a few sequences; or None for all."""
        rows = self.unseen(graph, x, y, lengths)
        if rows is None:
            return None
        arrays = [array for name, array in _in_order(graph, x, y).items() if graph.layers[name].per_step]
        ends = next(iter(lengths_by_clock(graph, x, lengths).values()), None)
        return np.asarray(self._unseen_steps(arrays, ends) & rows.all())

    def _merge(self, *more: Array) -> None:
        self._merged = np.unique(np.concatenate([self._merged, *more]))

    def _add_steps(self, arrays: list[Array], lengths: Array | None) -> None:
        found, steps = _step_fingerprints(arrays, lengths)
        is_kept = np.diff(steps, append=0) <= 0  # the end of a sequence
        is_kept[:: -(-len(found) // MOST_STEPS_KEPT)] = True
        self._merge(found[is_kept])

    def _unseen_steps(self, arrays: list[Array], lengths: Array | None) -> Array:
        found, steps = _step_fingerprints(arrays, lengths)
        return np.asarray(np.arange(arrays[0].shape[1]) > steps[np.isin(found, self.fingerprints)].max(initial=-1))


def _in_order(graph: Graph, x: Arrays, y: Arrays, series: bool = False) -> dict[str, Array]:
    """The inputs and then the targets, with one-hot rows as the classes that they stand for."""
    arrays = {name: x[name] for name in sorted(x)}
    for name in sorted(y):
        output = graph.layers[name]
        axis = 1 + (output.per_step and not series)
        is_one_hot = output.cell.final_function == "softmax" and y[name].ndim == axis + len(output.shape or (0,))
        arrays[name] = y[name].argmax(axis) if is_one_hot else y[name]
    return arrays


def _lengths_of(graph: Graph, x: Arrays, arrays: Arrays, lengths: object) -> list[Array | None]:
    """Those of each of the `arrays`, from the caller's `lengths` for the data `x`."""
    ends = lengths_by_clock(graph, x, lengths)
    return [ends.get(graph.layers[name].clock) if graph.layers[name].per_step else None for name in arrays]


def _checksum(arrays: Iterable[Array], lengths: Iterable[Array | None], rows: Array | None) -> Hashable:
    """Many times quicker than hashing each row: the sum of the values' bits, and hashes of a few rows for the order."""
    arrays = [array if array.dtype.kind in "biuf" and array.itemsize <= 8 else _words(array, None) for array in arrays]
    sums = (array.view(f"u{array.itemsize}").sum(dtype=f"u{max(4, array.itemsize)}") for array in arrays)
    sample = row_hashes(array[:: -(-len(array) // ROWS_SAMPLED)] for array in arrays)
    parts = (None if part is None else hash(part.tobytes()) for part in (*lengths, rows, sample))
    return arrays[0].shape, *sums, *parts


def _step_fingerprints(arrays: list[Array], lengths: Array | None) -> tuple[Array, Array]:
    """Those of all valid steps, sequence after sequence, and the position of each in its sequence."""
    rows, count = arrays[0].shape[:2]
    single = _mixed(row_hashes(array.reshape(rows * count, -1) for array in arrays)).reshape(rows, count)
    padded = np.concatenate([np.zeros((rows, CONTEXT - 1), np.uint64), single], 1)
    windows = np.lib.stride_tricks.sliding_window_view(padded, CONTEXT, 1)
    hashes = np.einsum("ijk,k->ij", windows, _multipliers(CONTEXT))
    steps = np.broadcast_to(np.arange(count), hashes.shape)
    valid = steps < (count if lengths is None else lengths[:, None])
    return _fingerprints(hashes[valid]), steps[valid]
