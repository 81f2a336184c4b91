"""Primitives that move values without arithmetic: in time, by a table, or through a sliding window."""

from dataclasses import dataclass, field

import numpy as np

from nndsl.memory import check_table
from nndsl.tensor.leaves import ConstantTable
from nndsl.tensor.program import Array, Extents, Primitive, Tensor, Type, matrix, require

MOST_TAKES_IN_A_GRADIENT = 16  # each is a stage of its own; a value with more readers gets one gather and a sum


def picked(values: Array, index: Array, axis: int, fill: float = 0) -> Array:
    """`np.take`, where an index of -1 gives `fill`."""
    filler = np.full((*values.shape[:axis], 1, *values.shape[axis + 1 :]), fill, values.dtype)
    return np.asarray(np.take(np.concatenate([values, filler], axis), index, axis))


def readers(index: Array, sources: int) -> Array:
    """A row for each source that lists the places in the flattened `index` that name it, in order, and then -1."""
    places = np.flatnonzero(index >= 0)
    named = index.ravel()[places]
    lengths = np.bincount(named, minlength=sources)
    check_table(sources * int(lengths.max()))
    rows = np.full((sources, max(1, lengths.max())), -1)
    # Sorting keys that hold their own places is several times faster than a stable `argsort`.
    rows[np.arange(rows.shape[1]) < lengths[:, None]] = np.sort(named * np.int64(index.size) + places) % index.size
    return rows


@dataclass(frozen=True)
class Delay(Primitive):
    """The operand `steps` ago, or ahead if that is negative; zero outside the sequence. It may close a cycle."""

    steps: int

    def type(self, *operands: Type) -> Type:
        require(operands[0].time and self.steps, "a delay needs time to move along")
        return operands[0]

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        sources = np.arange(extents.steps) - self.steps
        return picked(operands[0], np.where((sources >= 0) & (sources < extents.steps), sources, -1), 0)


@dataclass(frozen=True)
class Take(Primitive):
    """Rearranges positions and channels. The table indexes the operand's, flattened; -1 gives zero."""

    index: ConstantTable

    def type(self, *operands: Type) -> Type:
        require(self.index.values.max() < operands[0].size, "an index is out of range")
        return operands[0].sized(*self.index.values.shape)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        return picked(operands[0].reshape(*operands[0].shape[:2], -1), self.index.values, 2)

    def gradient(self, result: Tensor, cotangent: Tensor, index: int) -> Tensor | None:
        source = result.operands[0].type
        places = readers(self.index.values, source.size).T.reshape(-1, source.positions, source.channels)
        if len(places) > MOST_TAKES_IN_A_GRADIENT and source.positions == 1:
            shares = result.builder.take(cotangent, places[:, 0])
            return result.builder.sum_to(shares, shares.type.sized(positions=1))
        return result.builder.total([result.builder.take(cotangent, place) for place in places])


@dataclass(frozen=True)
class Stack(Primitive):
    """Rows of one type, side by side."""

    def type(self, *operands: Type) -> Type:
        require(len(set(operands)) == 1 and operands[0].positions == 1, "only equal rows are stacked")
        return operands[0].sized(channels=len(operands) * operands[0].channels)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        return np.concatenate(operands, 3)

    def gradient(self, result: Tensor, cotangent: Tensor, index: int) -> Tensor | None:
        width = result.operands[0].type.channels
        return result.builder.take(cotangent, index * width + np.arange(width)[None])


@dataclass(frozen=True)
class Transpose(Primitive):
    def type(self, *operands: Type) -> Type:
        require(not operands[0].batch, "only a matrix is transposed")
        return matrix(operands[0].channels, operands[0].positions)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        return operands[0].swapaxes(2, 3)

    def gradient(self, result: Tensor, cotangent: Tensor, index: int) -> Tensor | None:
        return result.builder.transpose(cotangent)


@dataclass(frozen=True, eq=False)
class Window:
    """Stands at each of `origins` in turn, and there covers the positions `origin + taps`, out of `positions`."""

    origins: Array = field(repr=False)
    taps: Array = field(repr=False)
    positions: int

    @property
    def covered(self) -> Array:
        return np.add.outer(self.origins, self.taps)

    def __repr__(self) -> str:
        return f"<{len(self.taps)} taps at {len(self.origins)} of {self.positions} positions>"


@dataclass(frozen=True)
class Unfold(Primitive):
    """Lays all that a window covers side by side, as channels. A product of this is a convolution."""

    window: Window

    def type(self, *operands: Type) -> Type:
        (x,) = operands
        require(x.batch and x.positions == self.window.positions, "the window does not fit")
        return x.sized(len(self.window.origins), len(self.window.taps) * x.channels)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        (x,) = operands
        return x[:, :, self.window.covered].reshape(*x.shape[:2], len(self.window.origins), -1)

    def gradient(self, result: Tensor, cotangent: Tensor, index: int) -> Tensor | None:
        return result.builder.apply(Fold(self.window), cotangent)


@dataclass(frozen=True)
class Fold(Primitive):
    """The transpose of `Unfold`: adds each tap's channels back onto its position."""

    window: Window

    def type(self, *operands: Type) -> Type:
        (x,) = operands
        channels, rest = divmod(x.channels, len(self.window.taps))
        require(x.batch and x.positions == len(self.window.origins) and not rest, "the window does not fit")
        return x.sized(self.window.positions, channels)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        taps = operands[0].reshape(*operands[0].shape[:3], len(self.window.taps), -1)
        folded = np.zeros((*taps.shape[:2], self.window.positions, taps.shape[-1]))
        for number, tap in enumerate(self.window.taps):
            folded[:, :, self.window.origins + tap] += taps[:, :, :, number]
        return folded

    def gradient(self, result: Tensor, cotangent: Tensor, index: int) -> Tensor | None:
        return result.builder.apply(Unfold(self.window), cotangent)
