"""A thread's register tile of a GEMM: dense layers, convolutions, groups, and their weight gradients.

Operands come straight from L1, which is as quick as shared memory, so the k-loop has no barrier. Rows and columns past
the edge repeat the last one, and are never stored.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from nndsl.backends.cuda.codegen.operands import Point, Writer
from nndsl.backends.cuda.codegen.source import Place, plus, times
from nndsl.backends.cuda.kernels.costs import Tile, unrolled
from nndsl.backends.cuda.kernels.demand import Terms, rows_summed
from nndsl.backends.cuda.kernels.sums import Share
from nndsl.schedule.plan import operation
from nndsl.tensor.contractions import Distances, Grouped, GroupedOuter
from nndsl.tensor.program import Tensor

Sums = list[list[str]]
"""By row and column."""


@dataclass(frozen=True)
class Pieces:
    """A thread's rows or columns, in pieces of `size`: where each starts in the tile, and in the whole."""

    size: int
    within: Sequence[str]
    starts: Sequence[str]

    @classmethod
    def of(cls, w: Writer, corner: str, lane: str, lanes: int, count: int, size: int, end: str | int) -> "Pieces":
        """The pieces of neighbouring threads lie side by side."""
        first = w.let(times(lane, size))
        within = [plus(first, number * lanes) for number in range(0, count, size)]
        fits = str(end).isdigit() and int(end) % (lanes * count) == 0
        starts = (plus(corner, place) if fits else f"min({plus(corner, place)}, {end} - {size})" for place in within)
        return cls(size, within, [w.let(start) for start in starts])


def products(
    w: Writer,
    group: Sequence[Tensor],
    terms: Terms,
    tile: Tile,
    points: Sequence[Point],
    columns: Pieces,
    share: Share,
    hold_at: Place | None,
) -> list[Sums]:
    """For each of the `group`, at the rows of the `points`. Weights that are held are read at `hold_at`."""
    x, unit = group[0].operands[0], terms.unit
    rows = [w.row(x, point) for point in points]
    totals = [[[w.variable() for _ in range(tile.columns)] for _ in rows] for _ in group]
    with w.at(hold_at):
        rounds = share.rounds(w, terms.length, 0 if hold_at else unrolled(terms, tile, w.target.item), unit)
        rounds = iter(list(rounds)) if hold_at else rounds
    for term, is_wanted in rounds:
        offset = w.offset(x, _channel(w, group[0], term, columns))
        lefts = [w.several(row, offset, unit, is_wanted) for row in rows]
        for product, sums in zip(group, totals, strict=True):
            with w.at(hold_at):
                points = [Point(p=plus(term, depth)) for depth in range(unit)]
                rights = [_across(w, product.operands[1], point, columns, is_wanted) for point in points]
            for left, row_of_sums in zip(lefts, sums, strict=True):
                for column, total in enumerate(row_of_sums):
                    factors = [(a, b[column]) for a, b in zip(left, rights, strict=True)]
                    if isinstance(product.primitive, Distances):
                        factors = [(gap := w.let(f"{a} - {b}"), gap) for a, b in factors]
                    w.line(f"{total} = {plus(total, *(f'{a} * {b}' for a, b in factors))}")
    return totals


def outer(w: Writer, tensor: Tensor, terms: Terms, tile: Tile, rows: Pieces, columns: Pieces, share: Share) -> Sums:
    x, y = tensor.operands
    offsets = [w.offset(x, _channel(w, tensor, start, columns)) for start in rows.starts]
    totals = [[w.variable() for _ in range(tile.columns)] for _ in range(tile.rows)]
    first, end = share.rows(w, rows_summed(tensor))
    with w.loop(end, first, share.split, unrolled(terms, tile, w.target.item)) as term:
        point = w.point(term, x.type)
        row, rights = w.row(x, point), _across(w, y, point, columns, None)
        lefts = [value for offset in offsets for value in w.several(row, offset, rows.size)]
        for left, row_of_sums in zip(lefts, totals, strict=True):
            for right, total in zip(rights, row_of_sums, strict=True):
                w.line(f"{total} += {left} * {right}")
    return totals


def _across(w: Writer, tensor: Tensor, point: Point, columns: Pieces, is_wanted: str | None) -> list[str]:
    row = w.row(tensor, point)
    return [value for start in columns.starts for value in w.several(row, start, columns.size, is_wanted)]


def _channel(w: Writer, tensor: Tensor, term: str, columns: Pieces) -> str:
    """From a row of the matrix to the left operand's channel."""
    if not isinstance(primitive := operation(tensor), Grouped | GroupedOuter):
        return term
    return w.let(plus(times(term, primitive.groups), w.divided(columns.starts[0], primitive.groups)[1]))
