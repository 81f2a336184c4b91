"""The primitives that draw on other steps. In a pairing, a thread makes several channels of a head from one score."""

from nndsl.backends.cuda.operands import Point, Writer
from nndsl.backends.cuda.source import plus, times
from nndsl.tensor.bands import Band, LogMass, Pairing, Recall, SoftSum
from nndsl.tensor.program import Tensor

MOST_CHANNELS = 16


def channels_per_thread(tensor: Tensor) -> int:
    if not isinstance(tensor.primitive, Pairing):
        return 1
    head = tensor.type.channels // tensor.primitive.heads
    return max(count for count in range(1, MOST_CHANNELS + 1) if head % count == 0)


def recall(w: Writer, tensor: Tensor, primitive: Recall, at: Point) -> None:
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
    w.store(tensor, at, total)


def pairing(w: Writer, tensor: Tensor, primitive: Pairing, at: Point) -> None:
    """One pass over the band. A softmax rescales its sums whenever a higher score comes."""
    length, own, others, *rest = tensor.operands
    count, width = channels_per_thread(tensor), w.size("head", own.type.channels // primitive.heads)
    at = at._replace(c=w.let(times(at.c, count)))
    head = at.c if isinstance(primitive, LogMass) else w.divided(at.c, width)[0]
    (first, end), limit = _span(w, primitive.band, at), w.let(f"int({w.read(length, at)})")
    totals = [w.variable() for _ in range(count)]

    def score(mine: Tensor, theirs: Tensor, there: Point) -> str:
        left, right, total = w.row(mine, at), w.row(theirs, there), w.variable()
        with w.loop(times(plus(head, 1), width), times(head, width)) as channel:
            w.line(f"{total} += {left.at(channel)} * {right.at(channel)}")
        return total

    with w.when(f"{at.t} < {limit}"):
        peak, mass = w.variable("lowest"), w.variable()
        with w.loop(f"min({end}, {limit})", first) as other:
            there = at.moved(t=other)
            found = score(own, others, there)
            if isinstance(primitive, SoftSum):
                of_head = (there if primitive.transposed else at)._replace(c=head)
                weight, kept = w.let(f"exp({found} - {w.read(rest[1], of_head)})"), "1"
                if rest[2:]:
                    weight = w.let(f"{weight} * ({score(rest[2], rest[3], there)} - {w.read(rest[4], of_head)})")
            else:
                higher = w.let(f"select({found} > {peak}, {found}, {peak})")
                weight, kept = w.let(f"exp({found} - {higher})"), w.let(f"exp({peak} - {higher})")
                w.line(f"{mass} = {mass} * {kept} + {weight}")
                w.line(f"{peak} = {higher}")
            if rest:
                row = w.row(rest[0], there)
                for number, total in enumerate(totals):
                    w.line(f"{total} = {times(total, kept)} + {weight} * {row.at(plus(at.c, number))}")
        for total in [] if isinstance(primitive, SoftSum) else totals:
            w.line(f"{total} = {total} / {mass}" if rest else f"{total} = {peak} + log({mass})")
    for number, total in enumerate(totals):
        w.store(tensor, at._replace(c=plus(at.c, number)), total)


def _span(w: Writer, band: Band, at: Point) -> tuple[str, str]:
    before, after = (w.parameter("size", side) for side in zip(Band._fields, band, strict=True))
    return w.let(f"max({w.earliest}, {at.t} - {before})"), w.let(f"min({w.steps}, {at.t} + {after} + 1)")
