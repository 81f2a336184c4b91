"""One value of each primitive that is no equation, worked out by one thread, with its terms in a fixed order."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from nndsl.backends.cuda import functions
from nndsl.backends.cuda.operands import Point, Writer
from nndsl.backends.cuda.source import plus, times
from nndsl.schedule.legal import AcrossChunks, PerChunk
from nndsl.schedule.plan import operation
from nndsl.tensor.contractions import (
    Distances,
    Grouped,
    GroupedOuter,
    Lookup,
    Product,
    ScatterAdd,
    SparseOuter,
    SparseProduct,
)
from nndsl.tensor.leaves import Table
from nndsl.tensor.movement import Fold, Take, Transpose, readers
from nndsl.tensor.program import Array, InvalidProgram, Tensor, Type
from nndsl.tensor.reductions import AcrossChannels, Final, Sum
from nndsl.tensor.stencils import Blend, Paired, Peak, PeakAt, Route, Stencil

RUN = 256
"""A long sum adds up runs of so many rows, which keeps its rounding small."""


def values_of(w: Writer, group: Sequence[Tensor], at: Point) -> list[str]:
    """For one of the `grouped_sums`."""
    return _products(w, group, at) if isinstance(group[0].primitive, Product) else [value_of(w, group[0], at)]


def value_of(w: Writer, tensor: Tensor, at: Point) -> str:
    x, y = tensor.operands[0], tensor.operands[-1]
    match operation(tensor):
        case Take(index=index):
            return _taken(w, tensor, index.values, at)
        case Transpose():
            return w.read(x, Point(p=at.c, c=at.p))
        case Final():
            w.rings.add(x)
            return w.read(x, at.moved(t=w.let(f"{w.steps} - 1")))
        case AcrossChunks():
            total = w.variable()
            with w.loop(w.parameter("chunks")) as chunk:
                w.line(f"{total} += {w.read(x, at.moved(b=chunk))}")
            return total
        case AcrossChannels(function=function):
            row, total = w.row(x, at), w.variable("zero" if function == "sum" else "-infinity")
            with w.loop(w.channels(x.type)) as channel:
                combine = "add" if function == "sum" else "maximum"
                w.line(f"{total} = {functions.apply(w, combine, total, w.let(row.at(channel)))}")
            return total
        case Sum(time=time, batch=batch, positions=positions):

            def term(row: Point) -> str:
                whole = Point((row if time else at).t, (row if batch else at).b, (row if positions else at).p, at.c)
                return w.read(x, whole._replace(flat=row.flat))

            return _over_rows(w, tensor, Type(time, batch, x.type.positions if positions else 1, 1), at, term)
        case Lookup():
            number, found = w.read(x, at), w.variable()
            with w.when(f"({number} >= zero) & ({number} < real({w.positions(y.type)}))"):
                w.line(f"{found} = {w.read(y, Point(p=w.let(f'int({number})'), c=at.c))}")
            return found
        case ScatterAdd():

            def named(row: Point) -> str:
                found = w.variable()
                with w.when(f"floor({w.read(x, row)}) == real({at.p})"):
                    w.line(f"{found} = {w.read(y, row._replace(c=at.c))}")
                return found

            return _over_rows(w, tensor, x.type, at, named)
        case SparseProduct(index=index):
            row, total = w.row(x, at), w.variable()
            with w.loop(w.positions(y.type)) as entry:
                source = _entry(w, index.values, y.type, Point(p=entry, c=at.c))
                with w.when(f"{source} >= 0"):
                    w.line(f"{total} += {row.at(source)} * {w.read(y, Point(p=entry, c=at.c))}")
            return total
        case SparseOuter(index=index):
            source = _entry(w, index.values, tensor.type, at)
            valid = w.let(f"max({source}, 0)")
            total = _over_rows(
                w, tensor, x.type, at, lambda row: f"{w.row(x, row).at(valid)} * {w.read(y, row._replace(c=at.c))}"
            )
            return w.let(f"select({source} >= 0, {total}, zero)")
        case GroupedOuter():
            offset = w.offset(x, _channel_for(w, tensor, at)(at.p))
            return _over_rows(
                w, tensor, x.type, at, lambda row: f"{w.row(x, row).at(offset)} * {w.read(y, row._replace(c=at.c))}"
            )
        case Fold(window=window):
            places, total = readers(window.covered, tensor.type.positions), w.variable()
            row = w.row(x, at.moved(p="0"))
            with _taps(w, places, at) as (place, _):
                w.line(f"{total} += {row.at(plus(times(place, w.channels(tensor.type)), at.c))}")
            return total
        case Paired(total=True) as paired:
            return _over_rows(
                w, tensor, x.type.sized(1), at, lambda row: _stencil(w, tensor, paired, at.moved(row.t, row.b))
            )
        case Stencil() as stencil:
            return _stencil(w, tensor, stencil, at)
    raise InvalidProgram(f"no CUDA kernel makes {tensor}")


def rows_to_sum(w: Writer, tensor: Tensor, over: Type, chunk: str) -> tuple[str, str]:
    """The first row and the end: of all that `over` has or, for a sum by chunks, of this chunk's share."""
    count = w.rows(over)
    if not isinstance(tensor.primitive, PerChunk):
        return "0", count
    chunks = w.parameter("chunks")
    share = w.let(f"({count} + {chunks} - 1) // {chunks}")
    first = w.let(times(chunk, share))
    return first, w.let(f"min({count}, {first} + {share})")


def _over_rows(w: Writer, tensor: Tensor, over: Type, at: Point, term: Callable[[Point], str]) -> str:
    (first, end), total = rows_to_sum(w, tensor, over, at.b), w.variable()
    with w.loop(end, first, RUN) as start:
        part = w.variable()
        with w.loop(f"min({end}, {start} + {RUN})", start) as row:
            w.line(f"{part} += {term(w.point(row, over))}")
        w.line(f"{total} += {part}")
    return total


def _products(w: Writer, group: Sequence[Tensor], at: Point) -> list[str]:
    """Threads side by side read a row of each matrix side by side."""
    x = group[0].operands[0]
    row, totals, channel = w.row(x, at), [w.variable() for _ in group], _channel_for(w, group[0], at)
    with w.loop(w.positions(group[0].operands[1].type)) as term:
        left = w.let(row.at(w.offset(x, channel(term))))
        for total, product in zip(totals, group, strict=True):
            add_term(w, product, total, left, w.read(product.operands[1], Point(p=term, c=at.c)))
    return totals


def _channel_for(w: Writer, tensor: Tensor, at: Point) -> Callable[[str], str]:
    """From a row of the matrix to the left operand's channel."""
    if not isinstance(primitive := operation(tensor), Grouped | GroupedOuter):
        return lambda term: term
    groups = w.parameter("size", ("groups", primitive.groups))
    _, own = w.divided(at.c, groups)
    return lambda term: w.let(plus(times(term, groups), own))


def add_term(w: Writer, product: Tensor, total: str, left: str, right: str) -> None:
    if isinstance(product.primitive, Distances):
        left = right = w.let(f"{left} - {right}")
    w.line(f"{total} += {left} * {right}")


def _entry(w: Writer, table: Array, type_: Type, at: Point) -> str:
    return w.let(f"n[{plus(w.table(table), times(at.p, w.channels(type_)), at.c)}]")


def _taken(w: Writer, tensor: Tensor, index: Array, at: Point) -> str:
    row = w.row(tensor.operands[0], at.moved(p="0"))
    if np.array_equal(index.ravel(), np.arange(index.size)):
        return w.let(row.at(plus(times(at.p, w.channels(tensor.type)), at.c)))
    place = _entry(w, index, tensor.type, at)
    return w.let(row.at(f"max({place}, 0)", f"{place} >= 0"))


@contextmanager
def _taps(w: Writer, index: Array, at: Point) -> Iterator[tuple[str, str]]:
    """Each entry of this position's row of the table, and its place in the table."""
    width = w.parameter("size", ("taps", index.shape[1]))
    with w.loop(times(plus(at.p, 1), width), times(at.p, width)) as place:
        entry = w.let(f"n[{w.table(index)} + {place}]")
        with w.when(f"{entry} >= 0"):
            yield entry, place


def _stencil(w: Writer, tensor: Tensor, stencil: Stencil, at: Point) -> str:
    x, y = tensor.operands[0], tensor.operands[-1]
    total = w.variable("-infinity" if isinstance(stencil, Peak | PeakAt) else "zero")
    best = w.variable("-one") if isinstance(stencil, PeakAt) else total
    with _taps(w, stencil.index.values, at) as (position, place):
        value = w.read(x, at.moved(p=position))
        match stencil:
            case Blend(weights=weights):
                w.line(f"{total} += {value} * f[{w.parameter('values', Table(weights.values))} + {place}]")
            case Paired(other=other):
                partner = w.let(f"n[{w.table(other.values)} + {place}]")
                w.line(f"{total} += {value} * {w.read(y, at.moved(p=partner))}")
            case Route():
                w.line(f"{total} += select({w.read(y, at.moved(p=position))} == real({at.p}), {value}, zero)")
            case PeakAt():  # as in NumPy, the first NaN wins
                wins = w.let(f"({best} < zero) | (({total} == {total}) & (({value} > {total}) | ({value} != {value})))")
                w.line(f"{best} = select({wins}, real({position}), {best})")
                w.line(f"{total} = select({wins}, {value}, {total})")
            case _:
                w.line(f"{total} = {functions.apply(w, 'maximum', total, value)}")
    return best
