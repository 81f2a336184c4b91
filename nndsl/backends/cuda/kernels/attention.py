"""Flash attention, in which a thread makes several channels of a head from one score; and `delayed(index)`."""

import math
from collections.abc import Sequence

from nndsl.backends.cuda.codegen.operands import Point, Rows, Writer
from nndsl.backends.cuda.codegen.source import plus, times
from nndsl.backends.cuda.kernels.costs import Tile
from nndsl.backends.cuda.kernels.demand import WIDEST_LOAD, channels_per_thread
from nndsl.tensor.bands import AttentionBackward, Band, FlashAttention, LogSumExp, Recall
from nndsl.tensor.program import Tensor

LONGEST_REACH, MOST_LOADS_UNROLLED = 2**30, 8


def recall(w: Writer, tensor: Tensor, primitive: Recall, at: Point) -> str:
    (values, distances), (first, end), total = tensor.operands, _span(w, primitive.band, at), w.variable()
    if primitive.transposed:
        with w.loop(end, first) as other:
            there = at.moved(t=other)
            with w.when(f"{w.read(distances, there)} == real({other} - {at.t})"):
                w.line(f"{total} += {w.read(values, there)}")
    else:
        distance = w.read(distances, at)
        with w.when(f"({distance} == floor({distance})) & (fabs({distance}) <= real({end} - {first}))"):
            other = w.let(f"{at.t} - int({distance})")
            with w.when(f"({other} >= {first}) & ({other} < {end})"):
                w.line(f"{total} = {w.read(values, at.moved(t=other))}")
    return total


def attention(w: Writer, tensor: Tensor, tile: Tile, rows: Rows, number: str) -> None:
    """Each team of threads takes a share of the band. Neighbours have neighbouring steps, and so read the same keys."""
    count, is_soft = channels_per_thread(tensor), not isinstance(tensor.primitive, AttentionBackward)
    columns, threads = tensor.type.channels // count, w.geometry.threads
    first, end = w.let(times(number, tile.down)), w.let(times(rows.end, columns))

    def point(item: str) -> Point:
        rest, step = w.divided(item, w.steps if rows.all_steps else 1)
        row, column = w.divided(rest, columns)
        return rows.point(w.let(plus(times(step, w.batch), row)))._replace(c=w.let(times(column, count)))

    def store(at: Point, total: str, peak: str, mass: str) -> None:
        if is_soft:
            total = f"{peak} + log({mass})" if isinstance(tensor.primitive, LogSumExp) else f"{total} / {mass}"
            total = w.let(f"select({at.t} < int({w.read(tensor.operands[0], at)}), {total}, zero)")
        w.store(at, {tensor: total})

    lane, own = w.divided("thread", tile.down) if tile.split > 1 else ("0", "thread")
    with w.when(f"{plus(first, own)} < {end}"):
        *totals, peak, mass = found = _share(w, tensor, at := point(w.let(plus(first, own))), lane, tile.split)
        if tile.split == 1:
            for place, total in enumerate(totals):
                store(at._replace(c=plus(at.c, place)), total, peak, mass)
            return
        for place, value in enumerate(found[: None if is_soft else count]):
            w.line(f"near[{plus('thread', place * threads)}] = {value}")
    w.barrier()
    with w.across_block(tile.down * count) as result:
        channel, own = w.divided(result, tile.down)
        with w.when(f"{plus(first, own)} < {end}"):
            at = point(w.let(plus(first, own)))
            store(at._replace(c=plus(at.c, channel)), *_joined(w, tile, own, channel, count, is_soft))


def _share(w: Writer, tensor: Tensor, at: Point, lane: str, split: int) -> Sequence[str]:
    """The sums, the highest score and the mass. A softmax rescales its sums whenever a higher score comes."""
    primitive, (length, own, others, *rest), count = tensor.primitive, tensor.operands, channels_per_thread(tensor)
    assert isinstance(primitive, FlashAttention)
    width = own.type.channels // primitive.heads
    head = at.c if isinstance(primitive, LogSumExp) else w.divided(at.c, width)[0]
    (first, end), limit = _span(w, primitive.band, at), w.let(f"int({w.read(length, at)})")
    totals, peak, mass = [w.variable() for _ in range(count)], w.variable("lowest"), w.variable()

    def score(mine: Tensor, theirs: Tensor, there: Point) -> str:
        left, right, total, unit = w.row(mine, at), w.row(theirs, there), w.variable(), math.gcd(width, WIDEST_LOAD)
        with w.loop(width, 0, unit, min(width // unit, MOST_LOADS_UNROLLED)) as channel:
            pairs = zip(*(w.several(x, plus(times(head, width), channel), unit) for x in (left, right)), strict=True)
            w.line(f"{total} = {plus(total, *(f'{a} * {b}' for a, b in pairs))}")
        return total

    stop = w.let(f"select({at.t} < {limit}, min({end}, {limit}), {first})")
    with w.loop(stop, plus(first, lane), split) as other:
        # Threads start from the end that their bands have in common, so that a warp's load is one broadcast.
        is_descending = primitive.band.after > primitive.band.before
        there = at.moved(t=w.let(f"{stop} - 1 - ({other} - {first})") if is_descending else other)
        found, kept = score(own, others, there), "1"
        if isinstance(primitive, AttentionBackward):
            of_head = (there if primitive.transposed else at)._replace(c=head)
            weight = w.let(f"exp({found} - {w.read(rest[1], of_head)})")
            if rest[2:]:
                weight = w.let(f"{weight} * ({score(rest[2], rest[3], there)} - {w.read(rest[4], of_head)})")
        else:
            higher = w.let(f"select({found} > {peak}, {found}, {peak})")
            weight, kept = w.let(f"exp({found} - {higher})"), w.let(f"exp({peak} - {higher})")
            w.line(f"{mass} = {mass} * {kept} + {weight}")
            w.line(f"{peak} = {higher}")
        if rest:
            row, unit = w.row(rest[0], there), math.gcd(count, WIDEST_LOAD)
            values = [value for start in range(0, count, unit) for value in w.several(row, plus(at.c, start), unit)]
            for total, value in zip(totals, values, strict=True):
                w.line(f"{total} = {times(total, kept)} + {weight} * {value}")
    return *totals, peak, mass


def _joined(w: Writer, tile: Tile, own: str, channel: str, count: int, is_soft: bool) -> tuple[str, str, str]:
    def part(place: str | int, team: str) -> str:
        return f"near[{plus(own, times(team, tile.down), times(place, w.geometry.threads))}]"

    total, peak, mass, unroll = w.variable(), w.variable("lowest"), w.variable(), min(tile.split, MOST_LOADS_UNROLLED)
    if is_soft:
        with w.loop(tile.split, unroll=unroll) as team:
            theirs = w.let(part(count, team))
            w.line(f"{peak} = select({theirs} > {peak}, {theirs}, {peak})")
    with w.loop(tile.split, unroll=unroll) as team:
        kept = w.let(f"exp({part(count, team)} - {peak})") if is_soft else "1"
        w.line(f"{total} += {times(part(channel, team), kept)}")
        if is_soft:
            w.line(f"{mass} += {part(count + 1, team)} * {kept}")
    return total, peak, mass


def _span(w: Writer, band: Band, at: Point) -> tuple[str, str]:
    before, after = (min(side, LONGEST_REACH) for side in band)
    return w.let(f"int(max({w.earliest}, {at.t} - {before}))"), w.let(f"min({w.steps}, {at.t} + {after + 1})")
