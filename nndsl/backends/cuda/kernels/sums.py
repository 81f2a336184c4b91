"""One element of each primitive besides GEMM, attention and the elementwise ones: reductions, gathers and stencils.

Each is a gather whose terms have a fixed order. There are no atomics, so a run repeats bit for bit.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import reduce
from typing import NamedTuple

import numpy as np

from nndsl.backends.cuda.codegen import functions
from nndsl.backends.cuda.codegen.addressing import Coord, StageWriter, elements
from nndsl.backends.cuda.codegen.ir import INFINITY, ONE, REALS, ZERO, Expr, Expression, call, equal, is_nan, select
from nndsl.backends.cuda.kernels.costs import MOST_UNROLLED
from nndsl.backends.cuda.kernels.shapes import rows_summed
from nndsl.passes.primitives import Accumulated, Restore, SumOfPartials
from nndsl.schedule.plan import operation
from nndsl.tensor.contractions import Lookup, ScatterAdd, SparseOuter, SparseProduct
from nndsl.tensor.einsum import Einsum
from nndsl.tensor.leaves import ConstantTable
from nndsl.tensor.movement import Fold, Take, Transpose, readers
from nndsl.tensor.program import Array, InvalidProgram, Tensor, Type
from nndsl.tensor.reductions import AcrossChannels, Final, Sum
from nndsl.tensor.stencils import ArgMaxStencil, DepthwiseProduct, LinearStencil, MaxStencil, MaxUnpool, Stencil

SUMMATION_BLOCK = 256  # a long sum adds up subtotals of so many terms, which keeps its rounding error small
MOST_TAPS_UNROLLED = 32  # a window up to 5x5 is unrolled whole
COMBINERS = {"sum": "add", "max": "maximum", "product": "multiply"}
IDENTITIES = {"add": ZERO, "maximum": -INFINITY, "multiply": ONE}


class KSlice(NamedTuple):
    """A thread's terms of a reduction: every `slices`th from `first` on, within one of the split-K `chunks`."""

    first: Expr
    slices: int
    chunk: Expr
    chunks: int

    def iterations(self, w: StageWriter, count: int, unroll: int, stride: int = 1) -> Iterator[tuple[Expr, Expr]]:
        """Yields the first term of an iteration and whether it is valid, each time that the caller is to write a body.

        That is once inside the main loop, and once for a masked remainder. With an `unroll` of 0 there is no loop.
        """
        first = w.let(self.first * stride)
        step = self.slices * stride
        whole, remainder = divmod(count, step)
        if whole and unroll:
            with w.loop(whole, unroll=unroll) as number:
                yield first + number * step, True
        else:
            yield from ((first + number * step, True) for number in range(whole))
        if remainder:
            term = w.let(first + whole * step)
            yield w.let(call("min", term, count - stride)), w.let(term < count)

    def rows(self, w: StageWriter, over: Type) -> tuple[Expr, Expr]:
        """The thread's first row in a sum over rows, and the end of its chunk."""
        count = w.row_count(over)
        if self.chunks == 1:
            return self.first, count
        size = w.let(call("//", count + (self.chunks - 1), self.chunks))
        first = w.let(self.chunk * size)
        return w.let(first + self.first), w.let(call("min", count, first + size))


def combiner(tensor: Tensor) -> str:
    """The elementwise function that joins two parts of a reduction."""
    return COMBINERS[tensor.primitive.function] if isinstance(tensor.primitive, AcrossChannels | Einsum) else "add"


def reduce_slice(w: StageWriter, tensor: Tensor, at: Coord, terms: KSlice) -> Expr:
    """One thread's part of one element of a reduction."""
    x = tensor.operands[0]
    y = tensor.operands[-1]
    match operation(tensor):
        case SumOfPartials():
            return _over_terms(w, tensor, w.chunks[x], terms, lambda chunk: w.read(x, at.moved(b=w.let(chunk))))
        case AcrossChannels():
            return _over_terms(w, tensor, x.type.channels, terms, w.row(x, at).at)
        case Einsum() as einsum:
            count = einsum.size(einsum.axes) // tensor.type.channels
            return _over_terms(w, tensor, count, terms, _einsum_terms(w, tensor, einsum, at))
        case SparseProduct(index=index):
            row = w.row(x, at)

            def weighted(entry: Expr) -> Expr:
                place = Coord(p=w.let(entry), c=at.c)
                source = _entry(w, index.values, place)
                return select(source >= 0, row.at(w.let(call("max", source, 0))) * w.read(y, place), ZERO)

            return _over_terms(w, tensor, y.type.positions, terms, weighted)
        case Sum(time=time, batch=batch, positions=positions):

            def summed(row: Coord) -> Expr:
                whole = Coord((row if time else at).t, (row if batch else at).b, (row if positions else at).p, at.c)
                return w.read(x, whole._replace(flat=row.flat))

            return _over_rows(w, tensor, terms, summed)
        case ScatterAdd():  # as a gather: each row of the table scans all tokens

            def matching(row: Coord) -> Expr:
                is_named = equal(call("floor", w.read(x, row)), call("real", at.p))
                return select(is_named, w.read(y, row._replace(c=at.c)), ZERO)

            return _over_rows(w, tensor, terms, matching)
        case SparseOuter(index=index):
            source = _entry(w, index.values, at)
            valid = w.let(call("max", source, 0))
            total = _over_rows(w, tensor, terms, lambda row: w.row(x, row).at(valid) * w.read(y, row._replace(c=at.c)))
            return w.let(select(source >= 0, total, ZERO))
        case DepthwiseProduct() as paired:
            return _over_rows(w, tensor, terms, lambda row: _stencil(w, tensor, paired, at.moved(t=row.t, b=row.b)))
    raise InvalidProgram(f"no CUDA kernel sums {tensor}")


def element_of(w: StageWriter, tensor: Tensor, at: Coord) -> Expr:
    """One element of a gather or a stencil, which one thread makes alone."""
    x = tensor.operands[0]
    y = tensor.operands[-1]
    match operation(tensor):
        case Take(index=index):
            row = w.row(x, at.moved(p=0))
            if np.array_equal(index.values.ravel(), np.arange(index.values.size)):
                return w.let(row.at(at.p * tensor.type.channels + at.c))
            source = _entry(w, index.values, at)
            return w.let(row.at(call("max", source, 0), source >= 0))
        case Einsum() as einsum:
            return w.let(_einsum_terms(w, tensor, einsum, at)(0))
        case Restore():
            return w.read(x, at)
        case Accumulated():
            is_first = equal(at.t, 0 if w.direction >= 0 else w.steps - 1)
            return w.let(select(is_first, ZERO, w.read(tensor, at)) + w.read(x, at))
        case Transpose():
            return w.read(x, Coord(p=at.c, c=at.p))
        case Final():
            w.rings.add(x)  # a scan that is read only here keeps no history
            return w.read(x, at.moved(t=w.let(w.steps - 1)))
        case Lookup():
            number = w.read(x, at)
            found = w.variable()
            with w.when((number >= ZERO) & (number < call("real", y.type.positions))):
                w.assign(found, w.read(y, Coord(p=w.let(call("int", number)), c=at.c)))
            return found
        case Fold(window=window):  # col2im, as a gather
            total = w.variable()
            row = w.row(x, at.moved(p=0))
            with _taps(w, readers(window.covered, tensor.type.positions), at) as (place, is_tap, _):
                w.assign(total, total + row.at(place * tensor.type.channels + at.c, is_tap))
            return total
        case Stencil() as stencil:
            return _stencil(w, tensor, stencil, at)
    raise InvalidProgram(f"no CUDA kernel makes {tensor}")


def _einsum_terms(w: StageWriter, tensor: Tensor, einsum: Einsum, at: Coord) -> Callable[[Expr], Expr]:
    """Each term of one element, by its number along the reduced axes."""

    def offsets(number: Expr, axes: Sequence[int]) -> list[Expr]:
        """What a place along these axes adds to the offset in each operand."""
        places = {}
        for axis in reversed(axes):
            number, places[axis] = w.divmod(number, einsum.sizes[axis]) if axis != axes[0] else (0, number)
        return [
            w.let(sum((places[axis] * einsum.size(own[n + 1 :]) for n, axis in enumerate(own) if axis in axes), 0))
            for own in einsum.inputs
        ]

    starts = offsets(at.c, einsum.output)
    rows = [w.row(x, at) for x in tensor.operands]

    def term(number: Expr) -> Expr:
        along = offsets(number, [axis for axis in einsum.axes if axis not in einsum.output])
        factors = (row.at(start + more) for row, start, more in zip(rows, starts, along, strict=True))
        return reduce(operator.mul, factors)

    return term


def _over_terms(w: StageWriter, tensor: Tensor, count: int, terms: KSlice, term: Callable[[Expr], Expr]) -> Expr:
    """A reduction whose length is known when it is compiled."""
    function = combiner(tensor)
    identity = IDENTITIES[function]
    total = w.variable(identity)
    for number, is_valid in terms.iterations(w, count, MOST_UNROLLED):
        w.assign(total, functions.apply(w, function, total, w.let(select(is_valid, term(number), identity))))
    return total


def _over_rows(w: StageWriter, tensor: Tensor, terms: KSlice, term: Callable[[Coord], Expr]) -> Expr:
    """A sum over rows, whose number comes with the call."""
    over = rows_summed(tensor)
    unroll = (
        1 if isinstance(operation(tensor), DepthwiseProduct) else MOST_UNROLLED
    )  # a stencil's taps are unrolled already

    def add_to(subtotal: Expression, first: Expr, end: Expr) -> None:
        with w.loop(end, first, terms.slices, unroll) as row:
            w.assign(subtotal, subtotal + term(w.coord(row, over)))

    total = w.variable()
    first, end = terms.rows(w, over)
    block = SUMMATION_BLOCK * terms.slices
    if elements(over, w.variant.extents) <= block * terms.chunks:
        add_to(total, first, end)
        return total
    with w.loop(end, first, block) as start:
        subtotal = w.variable()
        add_to(subtotal, start, w.let(call("min", end, start + block)))
        w.assign(total, total + subtotal)
    return total


def _entry(w: StageWriter, table: Array, at: Coord) -> Expr:
    return w.let(w.look_up(table, at.p * table.shape[1] + at.c))


@contextmanager
def _taps(w: StageWriter, index: Array, at: Coord) -> Iterator[tuple[Expr, Expr, Expr]]:
    """Loops over a position's row of a table. Gives the entry (0 for a -1), whether it is valid, and its place."""
    width = index.shape[1]
    first = w.let(at.p * width)
    with w.loop(width, unroll=width if width <= MOST_TAPS_UNROLLED else MOST_UNROLLED) as tap:
        entry = w.let(w.look_up(index, first + tap))
        if index.min() >= 0:
            yield entry, True, first + tap
        else:
            yield w.let(call("max", entry, 0)), w.let(entry >= 0), first + tap


def _stencil(w: StageWriter, tensor: Tensor, stencil: Stencil, at: Coord) -> Expr:
    y = tensor.operands[-1]
    total = w.variable(-INFINITY if isinstance(stencil, MaxStencil | ArgMaxStencil) else ZERO)
    result = w.variable(-ONE) if isinstance(stencil, ArgMaxStencil) else total
    with _taps(w, stencil.index.values, at) as (position, is_tap, place):
        value = w.read(tensor.operands[0], at.moved(p=position))
        match stencil:
            case LinearStencil(weights=weights):
                updated = total + value * REALS[w.argument("weights", ConstantTable(weights.values)) + place]
            case DepthwiseProduct(other=other):
                partner = w.let(call("max", w.look_up(other.values, place), 0))
                updated = total + value * w.read(y, at.moved(p=partner))
            case MaxUnpool():
                updated = total + select(equal(w.read(y, at.moved(p=position)), call("real", at.p)), value, ZERO)
            case ArgMaxStencil():  # as in NumPy's argmax, the first NaN wins
                is_larger = equal(total, total) & call("|", value > total, is_nan(value))
                wins = w.let(call("|", result < ZERO, is_larger))
                w.assign(result, select(is_tap, select(wins, call("real", position), result), result))
                updated = select(wins, value, total)
            case _:
                updated = functions.apply(w, "maximum", total, value)
        w.assign(total, select(is_tap, updated, total))
    return result
