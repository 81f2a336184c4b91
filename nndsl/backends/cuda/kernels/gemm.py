"""The k-loop of a GEMM over one thread's register tile: dense layers, convolutions, groups, and their gradients.

There is no shared-memory tiling of the operands. They come straight through L1, which is as quick, so the k-loop has
no barrier. Rows and columns past the edge are clamped to the last one, and are never stored.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from nndsl.backends.cuda.codegen.addressing import Coord, StageWriter
from nndsl.backends.cuda.codegen.ir import Expr, Expression, Statement, call
from nndsl.backends.cuda.kernels.costs import Tile, unroll_factor
from nndsl.backends.cuda.kernels.shapes import KLoop, rows_summed
from nndsl.backends.cuda.kernels.sums import KSlice
from nndsl.schedule.plan import operation
from nndsl.tensor.contractions import Distances, Grouped, GroupedOuter
from nndsl.tensor.program import Tensor

Accumulators = list[list[Expression]]  # by row and column


class Fragment(NamedTuple):
    """A thread's rows or columns, as vectors of `size`: where each starts in the block's tile, and in the tensor."""

    size: int
    in_tile: Sequence[Expr]
    starts: Sequence[Expr]


def fragment(w: StageWriter, corner: Expr, thread: Expr, threads: int, count: int, size: int, end: Expr) -> Fragment:
    """The vectors of neighbouring threads are interleaved, so that their loads coalesce."""
    first = w.let(thread * size)
    offsets = [number * threads for number in range(0, count, size)]
    starts = [corner + first + offset for offset in offsets]
    if not isinstance(end, int) or end % (threads * count):
        starts = [call("min", start, end - size) for start in starts]
    return Fragment(size, [first + offset for offset in offsets], list(map(w.let, starts)))


@dataclass(frozen=True)
class ThreadTile:
    """One thread's part of a block's `tile`. Weights that stay in registers are loaded at `hoist_to`."""

    w: StageWriter
    tile: Tile
    rows: Fragment
    columns: Fragment
    terms: KSlice
    hoist_to: Statement | None

    def gemms(self, group: Sequence[Tensor], loop: KLoop, coords: Sequence[Coord]) -> list[Accumulators]:
        """Products of one left operand, whose rows are at `coords`. They share its loads."""
        w = self.w
        x = group[0].operands[0]
        rows = [w.row(x, at) for at in coords]
        totals = [self._accumulators() for _ in group]
        unroll = 0 if self.hoist_to else unroll_factor(loop, self.tile, w.variant.itemsize)
        iterations: Iterable[tuple[Expr, Expr]] = self.terms.iterations(w, loop.length, unroll, loop.vector)
        if self.hoist_to:  # registers cannot be indexed, so the loop is unrolled whole
            with w.at(self.hoist_to):
                iterations = list(iterations)
        for term, is_valid in iterations:
            offset = self._left_offset(group[0], term)
            lefts = [w.read_vector(row, offset, loop.vector, is_valid) for row in rows]
            for product, accumulators in zip(group, totals, strict=True):
                with w.at(self.hoist_to):
                    rights = [self._right(product, Coord(p=term + k), is_valid) for k in range(loop.vector)]
                for left, row in zip(lefts, accumulators, strict=True):
                    for column, total in enumerate(row):
                        factors = [(a, b[column]) for a, b in zip(left, rights, strict=True)]
                        if isinstance(product.primitive, Distances):
                            factors = [(gap := w.let(a - b), gap) for a, b in factors]
                        w.assign(total, sum((a * b for a, b in factors), total))
        return totals

    def outer(self, tensor: Tensor, loop: KLoop) -> Accumulators:
        """A weight's gradient. Each term is the outer product of a row of each operand."""
        w = self.w
        x = tensor.operands[0]
        offsets = [self._left_offset(tensor, start) for start in self.rows.starts]
        totals = self._accumulators()
        first, end = self.terms.rows(w, rows_summed(tensor))
        with w.loop(end, first, self.terms.slices, unroll_factor(loop, self.tile, w.variant.itemsize)) as term:
            at = w.coord(term, x.type)
            row = w.row(x, at)
            rights = self._right(tensor, at)
            lefts = [value for offset in offsets for value in w.read_vector(row, offset, self.rows.size)]
            for left, accumulators in zip(lefts, totals, strict=True):
                for right, total in zip(rights, accumulators, strict=True):
                    w.assign(total, total + left * right)
        return totals

    def _accumulators(self) -> Accumulators:
        return [[self.w.variable() for _ in range(self.tile.columns)] for _ in range(self.tile.rows)]

    def _right(self, tensor: Tensor, at: Coord, is_valid: Expr = True) -> list[Expr]:
        """The thread's columns of one row of the right operand."""
        row = self.w.row(tensor.operands[1], at)
        return [x for start in self.columns.starts for x in self.w.read_vector(row, start, self.columns.size, is_valid)]

    def _left_offset(self, tensor: Tensor, weight_row: Expr) -> Expr:
        """Finds the left operand's channel that meets a row of the weights. With groups, that depends on the column."""
        channel = weight_row
        if isinstance(primitive := operation(tensor), Grouped | GroupedOuter):
            _, group = self.w.divmod(self.columns.starts[0], primitive.groups)
            channel = self.w.let(weight_row * primitive.groups + group)
        return self.w.offset(tensor.operands[0], channel)
