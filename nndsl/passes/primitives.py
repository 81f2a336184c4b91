"""The primitives that only passes make. They come after differentiation, so none has a gradient.

Each has its NumPy meaning, so the interpreter can run a program before and after any one pass.
"""

from dataclasses import dataclass, field

import numpy as np

from nndsl.tensor.bands import AttentionForward
from nndsl.tensor.contractions import Outer, Product, SparseOuter, SparseProduct
from nndsl.tensor.elementwise import Broadcast
from nndsl.tensor.leaves import ConstantTable
from nndsl.tensor.movement import Take, picked
from nndsl.tensor.program import Array, Extents, Primitive, Type, matrix
from nndsl.tensor.reductions import Sum
from nndsl.tensor.stencils import Stencil

Coefficients = tuple[tuple[float, ...], ...]
"""A small constant matrix, hashable so that it can name a kernel."""


@dataclass(frozen=True)
class WinogradTransform(Primitive):
    """For each tile of an image, `coefficients @ tile @ coefficients.T`, with a vector of channels as each element.

    A row of `sources` lists the positions of one tile, and a row of `targets` those of its result. In either, -1 lies
    outside the image. An optional second operand is a bias, and `relu` follows that.

    With `flushes_noise`, a kernel gives 0 where a result has cancelled to rounding noise. The exact gradient is 0
    there, and Adam would take a full step on the noise.
    """

    coefficients: Coefficients = field(repr=False)
    sources: ConstantTable
    targets: ConstantTable
    positions: int
    flushes_noise: bool = False
    relu: bool = False

    def type(self, *operands: Type) -> Type:
        return operands[0].sized(positions=self.positions)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        x, *bias = operands
        tiles = np.kron(self.coefficients, self.coefficients) @ picked(x, self.sources.values, 2) + sum(bias)
        result = np.zeros((*x.shape[:2], self.positions + 1, x.shape[3]))  # the last position takes the -1s
        result[:, :, self.targets.values] = np.maximum(tiles, 0) if self.relu else tiles
        return result[:, :, :-1]


@dataclass(frozen=True)
class Batched(Primitive):
    """Batched GEMM: a `Product` or an `Outer` for each of `layers` matrices, which stand one above the other.

    An example has `pitch` positions for each Winograd tile. The first `layers` of them go with those matrices.
    """

    of: Product | Outer
    layers: int
    pitch: int

    def type(self, *operands: Type) -> Type:
        x, other = operands
        if isinstance(self.of, Product):
            return x.sized(channels=other.channels)
        return matrix(self.layers * x.channels, other.channels)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        x, other = operands
        tiles = x.reshape(-1, self.pitch, x.shape[3])[:, : self.layers]
        if isinstance(self.of, Outer):
            others = other.reshape(-1, self.pitch, other.shape[3])[:, : self.layers]
            return np.asarray(np.einsum("tlk,tln->lkn", tiles, others)).reshape(1, 1, -1, other.shape[3])
        products = np.einsum("tlk,lkn->tln", tiles, other.reshape(self.layers, x.shape[3], -1))
        return np.pad(products, [(0, 0), (0, self.pitch - self.layers), (0, 0)]).reshape(*x.shape[:3], -1)


class HalvedProduct(Product):
    """A product that sums each half of its terms apart, and adds the two."""


@dataclass(frozen=True)
class SplitKProduct(Product):
    """A product whose sum is split over `count` neighbouring lanes, which are added up at the end.

    Row `j` of its matrix meets the `count` channels from `firsts[j]` on, and has as many columns for each result.
    """

    count: int
    firsts: ConstantTable

    def type(self, *operands: Type) -> Type:
        return operands[0].sized(channels=operands[1].channels // self.count)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        x, weights = operands
        runs = x[..., np.add.outer(self.firsts.values, np.arange(self.count))]
        return np.asarray(np.einsum("tbpjc,jnc->tbpn", runs, weights.reshape(weights.shape[2], -1, self.count)))


@dataclass(frozen=True)
class SplitKOuter(Outer):
    """The gradient of a `SplitKProduct`'s matrix, in that matrix's layout."""

    count: int
    firsts: ConstantTable

    def type(self, *operands: Type) -> Type:
        return matrix(len(self.firsts.values), operands[1].channels * self.count)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        x, cotangent = operands
        runs = x[..., np.add.outer(self.firsts.values, np.arange(self.count))]
        return np.asarray(np.einsum("tbpjc,tbpn->jnc", runs, cotangent)).reshape(1, 1, runs.shape[3], -1)


@dataclass(frozen=True)
class BlockDiagonal(Product):
    """A grouped convolution: each of the `blocks` takes `depth` channels of each tap, and gives `width` results.

    The blocks' matrices stand side by side, each padded to whole vectors.
    """

    blocks: int
    depth: int
    width: int

    def type(self, *operands: Type) -> Type:
        return operands[0].sized(channels=self.blocks * self.width)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        x, weights = operands
        taps = x.reshape(*x.shape[:3], -1, self.blocks, self.depth)
        matrices = weights.reshape(taps.shape[3], self.depth, self.blocks, -1)[..., : self.width]
        return np.asarray(np.einsum("tbpjgk,jkgn->tbpgn", taps, matrices)).reshape(*x.shape[:3], -1)


@dataclass(frozen=True)
class PoolOfChannels(Primitive):
    """The pool `of`, where the positions that one result combines lie side by side in one row of the operand."""

    of: Stencil

    def type(self, *operands: Type) -> Type:
        return operands[0].sized(channels=operands[0].channels // self.of.index.values.shape[1])

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        index = self.of.index.values
        windows = operands[0].reshape(*operands[0].shape[:2], *index.shape, -1)
        image = np.zeros((*windows.shape[:2], index.max() + 1, windows.shape[4]))
        image[:, :, index] = windows
        return self.of.evaluate(extents, image)


@dataclass(frozen=True)
class PermutedSparseProduct(SparseProduct):
    """For each vector of units, the sources in a row of the index lie within two vectors. A -1 may stand anywhere."""


@dataclass(frozen=True)
class PermutedSparseOuter(SparseOuter):
    """The gradient of a `PermutedSparseProduct`'s weights."""


@dataclass(frozen=True)
class Concatenate(Take):
    """The `Take` of its first operand, with the places of each of the `others` filled from a further operand.

    `Builder.take` would fold it as a plain `Take`, so no pass that calls that may follow.
    """

    others: tuple[ConstantTable, ...]

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        pieces = zip((self.index, *self.others), operands, strict=True)
        return np.asarray(sum(Take(index).evaluate(extents, x) for index, x in pieces))


@dataclass(frozen=True)
class PartialSum(Primitive):
    """The sum over the batch `of`, made for each chunk of rows while the chunk is in the cache.

    The scheduler chooses the chunks. To the interpreter, the batch is one chunk.
    """

    of: Primitive

    def type(self, *operands: Type) -> Type:
        return self.of.type(*operands)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        return self.of.evaluate(extents, *operands)


@dataclass(frozen=True)
class SumOfPartials(Primitive):
    """Adds up a `PartialSum` in the order of its chunks, so the thread count changes no bit."""

    def type(self, *operands: Type) -> Type:
        return operands[0]

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        return operands[0]


@dataclass(frozen=True)
class CopyOut(Take):
    """Copies a tensor into the caller's array for the output `name`."""

    name: str


@dataclass(frozen=True)
class StoreOut(Broadcast):
    """As `CopyOut`, but elementwise, so it fuses into the epilogue that makes the values."""

    name: str


@dataclass(frozen=True)
class Update(Broadcast):
    """Writes over the variable `name`."""

    name: str


@dataclass(frozen=True)
class GroupedAttention(AttentionForward):
    """Its keys and values have one head for each `sharing` neighbouring heads of the queries."""

    sharing: int

    def type(self, *operands: Type) -> Type:
        length, queries, *shared = operands
        return super().type(length, queries, *(x.sized(channels=x.channels * self.sharing) for x in shared))

    def at(self, step: int, others: Array, *operands: Array) -> Array:
        length, queries, *shared = operands
        by_head = (x.reshape(*x.shape[:3], self.heads // self.sharing, -1).repeat(self.sharing, 3) for x in shared)
        return super().at(step, others, length, queries, *(x.reshape(*x.shape[:3], -1) for x in by_head))


@dataclass(frozen=True)
class RingCopy(Broadcast):
    """The copy of a tensor that a stream keeps in a ring buffer, which has room to write so many steps `ahead`."""

    ahead: int


class Accumulated(Sum):
    """A sum that the loop nest which makes its terms adds to, row by row, so that those are never stored."""


@dataclass(frozen=True)
class Restore(Primitive):
    """Its first operand works out a state, the second, once more: from that state's past, and into its memory.

    Nothing reads it. A schedule may run it to fill in the steps between two checkpoints, or else drop it.
    """

    def type(self, *operands: Type) -> Type:
        return operands[1]

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        return operands[0]
