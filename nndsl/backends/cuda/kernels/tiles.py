"""A block's work on one tile of a stage: its threads share out the sums, add up their shares, and do the equations."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import NamedTuple

from nndsl.backends.cuda.codegen import functions
from nndsl.backends.cuda.codegen.operands import Point, Rows, Writer
from nndsl.backends.cuda.codegen.source import Place, plus, times
from nndsl.backends.cuda.kernels import attention, sums
from nndsl.backends.cuda.kernels.costs import MOST_RESULTS_AT_ONCE, MOST_UNROLLED, Tile
from nndsl.backends.cuda.kernels.demand import WIDEST_LOAD, Demand, shared_sums
from nndsl.backends.cuda.kernels.gemm import Pieces, Sums, outer, products
from nndsl.passes.layout import divide_up
from nndsl.passes.primitives import PartialSum
from nndsl.schedule.epilogues import equation_lines, grouped_sums
from nndsl.schedule.plan import Stage, stands_alone
from nndsl.tensor.bands import FlashAttention, Recall
from nndsl.tensor.program import Tensor


@dataclass(frozen=True)
class Tiled:
    """A stage, and how it is shared out. cuBLAS has made `by_library`."""

    stage: Stage
    demand: Demand
    tile: Tile
    by_library: tuple[Tensor, ...] = ()

    @property
    def room(self) -> int:
        return self.tile.room(self.demand)


class _Result(NamedTuple):
    """One point of a stage. `located` writes the lines that find it, or the nearest that `exists`, and its sums."""

    exists: str
    located: Callable[[], tuple[Point, Mapping[Tensor, str]]]


def write_tile(w: Writer, work: Tiled, rows: Rows, number: str, before_scan: Place | None = None) -> None:
    """The block's threads must meet before they go on to another tile."""
    w.share(work.room)
    first, columns = work.stage.tensors[0], work.demand.columns
    if isinstance(first.primitive, FlashAttention):
        attention.attention(w, first, work.tile, rows, number)
    elif work.demand.sums:
        _with_sums(w, work, rows, number, before_scan if work.tile.holds else None)
    else:
        first_result = plus(times(number, work.tile.height), "thread")
        end = w.let(times(rows.end, columns))

        def result_at(offset: int) -> _Result:
            result = w.let(plus(first_result, offset))
            row, column = w.divided(w.let(f"min({result}, {end} - 1)") if offset else result, columns)
            return _Result(w.let(f"{result} < {end}"), lambda: (rows.point(row)._replace(c=column), {}))

        with w.when(f"{first_result} < {end}"):
            _epilogue(w, work, [result_at(offset) for offset in range(0, work.tile.height, work.tile.down)])


def _with_sums(w: Writer, work: Tiled, rows: Rows, number: str, hold_at: Place | None) -> None:
    tile, width, groups = work.tile, work.demand.columns, shared_sums(work.stage, work.by_library)
    tensors, is_outer = [tensor for group in groups for tensor in group], work.demand.sums[0].kind == "outer"
    rest, chunk = w.divided(number, tile.chunks)
    band, strip = w.divided(rest, divide_up(width, tile.width))
    top, left = w.let(times(band, tile.height)), w.let(times(strip, tile.width))

    def point(row: str) -> Point:
        return Point(b=chunk, p=row) if isinstance(tensors[0].primitive, PartialSum) else rows.point(row)

    def result_at(row: str, column: str, values: Callable[[], Sequence[str]], *tests: str) -> _Result:
        def located() -> tuple[Point, dict[Tensor, str]]:
            at = point(w.let(f"min({plus(top, row)}, {rows.end} - 1)"))
            channel = f"min({plus(left, column)}, {width - 1})" if width % tile.width else plus(left, column)
            return at._replace(c=w.let(channel)), dict(zip(tensors, values(), strict=True))

        tests += (f"{plus(top, row)} < {rows.end}", f"{plus(left, column)} < {width}")
        return _Result(" & ".join(f"({test})" for test in tests), located)

    def staged(number: str) -> _Result:
        """A result whose partial sums lie in shared memory."""
        is_ragged = count % (together * threads)
        row, column = w.divided(w.let(f"min({number}, {count - 1})") if is_ragged else number, tile.width)
        place, size = w.let(plus(times(row, tile.pitch), column)), work.room // len(tensors)

        def values() -> list[str]:
            return [_joined(w, x, tile, plus(place, n * size)) for n, x in enumerate(tensors)]

        return result_at(row, column, values, *[f"{number} < {count}"] * bool(is_ragged))

    threads, count = w.geometry.threads, tile.height * tile.width
    together = min(MOST_RESULTS_AT_ONCE, divide_up(count, threads))
    with w.at(hold_at):
        x, y, lane = _lanes(w, tile, rows_first=is_outer)
        columns = Pieces.of(w, left, x, tile.across, tile.columns, math.gcd(tile.columns, width, WIDEST_LOAD), width)
    share = sums.Share(lane, tile.split, chunk, tile.chunks)
    tall = math.gcd(tile.rows, *(terms.unit for terms in work.demand.sums)) if is_outer else 1
    with w.when(f"thread < {tile.threads}") if tile.threads < w.geometry.threads else nullcontext():
        down, found = Pieces.of(w, top, y, tile.down, tile.rows, tall, rows.end), list[Sums]()
        for group, terms in zip(groups, work.demand.sums, strict=True):
            if terms.kind == "product":
                found += products(w, group, terms, tile, list(map(point, down.starts)), columns, share, hold_at)
            elif terms.kind == "outer":
                found.append(outer(w, group[0], terms, tile, down, columns, share))
            else:
                found.append([[sums.share_of(w, group[0], point(down.starts[0])._replace(c=columns.starts[0]), share)]])
            if work.room:
                _put_aside(w, work, found, len(group), down, columns, lane)
        if not work.room:
            _epilogue(w, work, [result_at(y, x, lambda: [each[0][0] for each in found])])
            return
    w.barrier()
    with w.loop(divide_up(count, together * threads)) as turn:
        first = plus(times(turn, together * threads), "thread")
        _epilogue(w, work, [staged(w.let(plus(first, n * threads))) for n in range(together)])


def _lanes(w: Writer, tile: Tile, rows_first: bool) -> tuple[str, str, str]:
    """A thread's place across, down and among the teams. Neighbours read values that lie side by side."""
    rest, x = w.divided("thread", tile.across)
    slow, quick = w.divided(rest, tile.down if rows_first else tile.split)
    most = tile.split if rows_first else tile.down
    slow = "0" if most == 1 else slow if tile.threads == w.geometry.threads else w.let(f"min({slow}, {most - 1})")
    return (x, quick, slow) if rows_first else (x, slow, quick)


def _put_aside(w: Writer, work: Tiled, found: list[Sums], new: int, rows: Pieces, columns: Pieces, lane: str) -> None:
    tile, size = work.tile, work.room // sum(terms.ports for terms in work.demand.sums)
    for port in range(len(found) - new, len(found)):
        for number, totals in enumerate(found[port]):
            row = plus(rows.within[number // rows.size], number % rows.size)
            for piece, column in enumerate(columns.within):
                place = plus(times(row, tile.pitch), times(lane, tile.width), column, port * size)
                values = totals[piece * columns.size :][: columns.size]
                w.line(f"put(near, {place}, {', '.join(values)})" if values[1:] else f"near[{place}] = {values[0]}")


def _joined(w: Writer, tensor: Tensor, tile: Tile, place: str) -> str:
    """The teams' shares, in pairs, so that few additions wait for one another."""

    def join(a: str, b: str) -> str:
        return functions.apply(w, sums.combining(tensor), a, b)

    def of_teams(first: str) -> str:
        values = [w.let(f"near[{plus(first, n * tile.width)}]") for n in range(min(tile.split, MOST_UNROLLED))]
        while values[1:]:
            values = list(map(join, values[::2], values[1::2]))
        return values[0]

    if tile.split <= MOST_UNROLLED:
        return of_teams(place)
    total = w.variable(of_teams(place))
    with w.loop(tile.split, MOST_UNROLLED, MOST_UNROLLED, unroll=4) as team:
        w.line(f"{total} = {join(total, of_teams(plus(place, times(team, tile.width))))}")
    return total


def _epilogue(w: Writer, work: Tiled, results: Sequence[_Result]) -> None:
    """Works out all of a thread's `results` before it stores any.

    Every tensor is reached through one pointer, so the compiler moves no load ahead of a store. In this order the
    loads of all the results wait for memory together.
    """
    if len(results) == 1:
        with w.when(results[0].exists):
            at, known = results[0].located()
            w.store(at, _stored_values(w, work, at, known))
        return
    located = [result.located() for result in results]
    found = [_stored_values(w, work, at, known) for at, known in located]
    for result, (at, _), values in zip(results, located, found, strict=True):
        with w.when(result.exists):
            w.store(at, values)


def _stored_values(w: Writer, work: Tiled, at: Point, known: Mapping[Tensor, str]) -> dict[Tensor, str]:
    """A stage at one point: the sums that are not yet `known`, and the equations on them."""
    stage, first = work.stage, work.stage.tensors[0]
    if isinstance(first.primitive, Recall):
        return {first: attention.recall(w, first, first.primitive, at)}
    if stands_alone(first):
        return {first: sums.value_of(w, first, at)}
    place = plus(times(at.flat[1] if at.flat else at.p, stage.type.channels), at.c)
    known = {**known, **{x: w.let(f"f[{w.parameter('scratch', x)} + {place}]") for x in work.by_library}}
    found = [known.get(x) or sums.value_of(w, x, at) for group in grouped_sums(stage) for x in group]
    lines, arguments = equation_lines(stage, lambda _: "read")
    tensors, values, stored = (tensor for _, tensor in arguments), list[str](), dict[Tensor, str]()
    for kind, *details in lines:
        if kind == "store":
            stored[next(tensors)] = values[details[0]]
            values.append("")
        elif kind in ("sum", "read"):
            values.append(found[details[0]] if kind == "sum" else w.read(next(tensors), at))
        else:
            values.append(functions.apply(w, kind, *(values[operand] for operand in details)))
    return stored
