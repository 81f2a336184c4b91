"""One value of each primitive that is no equation and no product, with its terms in a fixed order."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from nndsl.backends.cuda.codegen import functions
from nndsl.backends.cuda.codegen.operands import Point, Writer, elements
from nndsl.backends.cuda.codegen.source import plus, times
from nndsl.backends.cuda.kernels.costs import MOST_UNROLLED
from nndsl.backends.cuda.kernels.demand import rows_summed
from nndsl.passes.primitives import SumOfPartials
from nndsl.schedule.plan import operation
from nndsl.tensor.contractions import Lookup, ScatterAdd, SparseOuter, SparseProduct
from nndsl.tensor.leaves import Table
from nndsl.tensor.movement import Fold, Take, Transpose, readers
from nndsl.tensor.program import Array, InvalidProgram, Tensor, Type
from nndsl.tensor.reductions import AcrossChannels, Final, Sum
from nndsl.tensor.stencils import Blend, Paired, Peak, PeakAt, Route, Stencil

RUN = 256
"""A long sum adds up runs of so many rows, which keeps its rounding small."""
MOST_TAPS_UNROLLED = 32


class Share(NamedTuple):
    """A thread's terms: every `split`th from its `lane` on, within one of the `chunks`."""

    lane: str = "0"
    split: int = 1
    chunk: str = "0"
    chunks: int = 1

    def rounds(self, w: Writer, count: int, unroll: int, unit: int = 1) -> Iterator[tuple[str, str | None]]:
        """The first of each `unit` terms, and in a last round that not all threads have, whether it is wanted.

        The rounds are in a loop, unless `unroll` is 0.
        """
        first, stride = w.let(times(self.lane, unit)), self.split * unit
        whole = count // stride
        if whole and unroll:
            with w.loop(whole, unroll=unroll) as number:
                yield plus(first, times(number, stride)), None
        else:
            yield from ((plus(first, number * stride), None) for number in range(whole))
        if count % stride:
            term = w.let(plus(first, whole * stride))
            yield w.let(f"min({term}, {count - unit})"), w.let(f"{term} < {count}")

    def rows(self, w: Writer, over: Type) -> tuple[str, str]:
        """The first, and the end."""
        count = w.rows(over)
        if self.chunks == 1:
            return self.lane, count
        size = w.let(f"({count} + {self.chunks - 1}) // {self.chunks}")
        first = w.let(times(self.chunk, size))
        return w.let(plus(first, self.lane)), w.let(f"min({count}, {first} + {size})")


def combining(tensor: Tensor) -> str:
    """The function that joins two shares of a sum."""
    return "maximum" if tensor.primitive == AcrossChannels("max") else "add"


def share_of(w: Writer, tensor: Tensor, at: Point, share: Share) -> str:
    """For one of the `shared_sums`."""
    x, y = tensor.operands[0], tensor.operands[-1]
    match operation(tensor):
        case SumOfPartials():
            return _over_terms(w, tensor, w.chunks[x], share, lambda chunk: w.read(x, at.moved(b=w.let(chunk))))
        case AcrossChannels():
            return _over_terms(w, tensor, x.type.channels, share, w.row(x, at).at)
        case SparseProduct(index=index):
            row = w.row(x, at)

            def weighted(entry: str) -> str:
                place = Point(p=w.let(entry), c=at.c)
                source = _entry(w, index.values, y.type, place)
                return f"select({source} >= 0, {row.at(w.let(f'max({source}, 0)'))} * {w.read(y, place)}, zero)"

            return _over_terms(w, tensor, y.type.positions, share, weighted)
        case Sum(time=time, batch=batch, positions=positions):

            def term(row: Point) -> str:
                whole = Point((row if time else at).t, (row if batch else at).b, (row if positions else at).p, at.c)
                return w.read(x, whole._replace(flat=row.flat))

            return _over_rows(w, tensor, share, term)
        case ScatterAdd():

            def named(row: Point) -> str:
                return f"select(floor({w.read(x, row)}) == real({at.p}), {w.read(y, row._replace(c=at.c))}, zero)"

            return _over_rows(w, tensor, share, named)
        case SparseOuter(index=index):
            source = _entry(w, index.values, tensor.type, at)
            valid = w.let(f"max({source}, 0)")
            total = _over_rows(
                w, tensor, share, lambda row: f"{w.row(x, row).at(valid)} * {w.read(y, row._replace(c=at.c))}"
            )
            return w.let(f"select({source} >= 0, {total}, zero)")
        case Paired() as paired:
            return _over_rows(w, tensor, share, lambda row: _stencil(w, tensor, paired, at.moved(row.t, row.b)))
    raise InvalidProgram(f"no CUDA kernel sums {tensor}")


def value_of(w: Writer, tensor: Tensor, at: Point) -> str:
    """For the others, which one thread works out."""
    x, y = tensor.operands[0], tensor.operands[-1]
    match operation(tensor):
        case Take(index=index):
            return _taken(w, tensor, index.values, at)
        case Transpose():
            return w.read(x, Point(p=at.c, c=at.p))
        case Final():
            w.rings.add(x)
            return w.read(x, at.moved(t=w.let(f"{w.steps} - 1")))
        case Lookup():
            number, found = w.read(x, at), w.variable()
            with w.when(f"({number} >= zero) & ({number} < real({y.type.positions}))"):
                w.line(f"{found} = {w.read(y, Point(p=w.let(f'int({number})'), c=at.c))}")
            return found
        case Fold(window=window):
            places, total = readers(window.covered, tensor.type.positions), w.variable()
            row = w.row(x, at.moved(p="0"))
            with _taps(w, places, at) as (place, is_tap, _):
                w.line(f"{total} += {row.at(plus(times(place, tensor.type.channels), at.c), is_tap)}")
            return total
        case Stencil() as stencil:
            return _stencil(w, tensor, stencil, at)
    raise InvalidProgram(f"no CUDA kernel makes {tensor}")


def _over_terms(w: Writer, tensor: Tensor, count: int, share: Share, term: Callable[[str], str]) -> str:
    function = combining(tensor)
    total = w.variable(nothing := "zero" if function == "add" else "-infinity")
    for number, is_wanted in share.rounds(w, count, MOST_UNROLLED):
        value = w.let(f"select({is_wanted}, {term(number)}, {nothing})" if is_wanted else term(number))
        w.line(f"{total} = {functions.apply(w, function, total, value)}")
    return total


def _over_rows(w: Writer, tensor: Tensor, share: Share, term: Callable[[Point], str]) -> str:
    over, total, stride = rows_summed(tensor), w.variable(), RUN * share.split

    def add_to(part: str, first: str, end: str) -> None:
        with w.loop(end, first, share.split, 1 if isinstance(operation(tensor), Paired) else MOST_UNROLLED) as row:
            w.line(f"{part} += {term(w.point(row, over))}")

    first, end = share.rows(w, over)
    if elements(over, w.target.extents) <= stride * share.chunks:
        add_to(total, first, end)
        return total
    with w.loop(end, first, stride) as start:
        add_to(part := w.variable(), start, w.let(f"min({end}, {start} + {stride})"))
        w.line(f"{total} += {part}")
    return total


def _entry(w: Writer, table: Array, type_: Type, at: Point) -> str:
    return w.let(f"n[{plus(w.table(table), times(at.p, type_.channels), at.c)}]")


def _taken(w: Writer, tensor: Tensor, index: Array, at: Point) -> str:
    row = w.row(tensor.operands[0], at.moved(p="0"))
    if np.array_equal(index.ravel(), np.arange(index.size)):
        return w.let(row.at(plus(times(at.p, tensor.type.channels), at.c)))
    place = _entry(w, index, tensor.type, at)
    return w.let(row.at(f"max({place}, 0)", f"{place} >= 0"))


@contextmanager
def _taps(w: Writer, index: Array, at: Point) -> Iterator[tuple[str, str | None, str]]:
    """Each entry of this position's row of the table, or a valid stand-in; whether it is one; and its place there."""
    width = index.shape[1]
    first = w.let(times(at.p, width))
    with w.loop(width, unroll=width if width <= MOST_TAPS_UNROLLED else MOST_UNROLLED) as tap:
        entry = w.let(f"n[{plus(w.table(index), first, tap)}]")
        if index.min() >= 0:
            yield entry, None, plus(first, tap)
        else:
            yield w.let(f"max({entry}, 0)"), w.let(f"{entry} >= 0"), plus(first, tap)


def _stencil(w: Writer, tensor: Tensor, stencil: Stencil, at: Point) -> str:
    x, y = tensor.operands[0], tensor.operands[-1]
    total = w.variable("-infinity" if isinstance(stencil, Peak | PeakAt) else "zero")
    best = w.variable("-one") if isinstance(stencil, PeakAt) else total
    with _taps(w, stencil.index.values, at) as (position, is_tap, place):

        def update(variable: str, value: str) -> None:
            w.line(f"{variable} = select({is_tap}, {value}, {variable})" if is_tap else f"{variable} = {value}")

        value = w.read(x, at.moved(p=position))
        match stencil:
            case Blend(weights=weights):
                update(total, f"{total} + {value} * f[{w.parameter('values', Table(weights.values))} + {place}]")
            case Paired(other=other):
                partner = w.let(f"max(n[{w.table(other.values)} + {place}], 0)")
                update(total, f"{total} + {value} * {w.read(y, at.moved(p=partner))}")
            case Route():
                update(total, f"{total} + select({w.read(y, at.moved(p=position))} == real({at.p}), {value}, zero)")
            case PeakAt():  # as in NumPy, the first NaN wins
                wins = w.let(f"({best} < zero) | (({total} == {total}) & (({value} > {total}) | ({value} != {value})))")
                update(best, f"select({wins}, real({position}), {best})")
                update(total, f"select({wins}, {value}, {total})")
            case _:
                update(total, functions.apply(w, "maximum", total, value))
    return best
