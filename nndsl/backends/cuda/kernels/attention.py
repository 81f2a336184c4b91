"""The primitives that read a band of steps: flash attention, and `Recall`, the delay that data gives."""

import math

from nndsl.backends.cuda.codegen.addressing import Coord, RowRange, StageWriter
from nndsl.backends.cuda.codegen.ir import LOWEST, SHARED, THREAD, VECTOR_WIDTH, ZERO, Expr, call, equal, select
from nndsl.backends.cuda.kernels.costs import MOST_UNROLLED, Tile
from nndsl.backends.cuda.kernels.shapes import channels_per_thread
from nndsl.passes.layout import divide_up
from nndsl.passes.primitives import GroupedAttention
from nndsl.tensor.bands import AttentionBackward, Band, FlashAttention, LogSumExp, Recall
from nndsl.tensor.program import Tensor

LONGEST_REACH = 2**30  # stands for an unlimited band, and can be added to a step within 32 bits


def recall(w: StageWriter, tensor: Tensor, primitive: Recall, at: Coord) -> Expr:
    values, distances = tensor.operands
    first, end = _span(w, primitive.band, at)
    total = w.variable()
    if primitive.transposed:
        with w.loop(end, first) as other:
            there = at.moved(t=other)
            with w.when(equal(w.read(distances, there), call("real", other - at.t))):
                w.assign(total, total + w.read(values, there))
    else:
        distance = w.read(distances, at)
        with w.when(equal(distance, call("floor", distance)) & (call("fabs", distance) <= call("real", end - first))):
            other = w.let(at.t - call("int", distance))
            with w.when((other >= first) & (other < end)):
                w.assign(total, w.read(values, at.moved(t=other)))
    return total


def write_attention(w: StageWriter, tensor: Tensor, tile: Tile, rows: RowRange, number: Expr) -> None:
    """A thread makes several channels of one head at one step, from its slice of the band.

    Neighbouring threads have neighbouring steps, and so load the same keys. Slices are merged in shared memory.
    """
    count = channels_per_thread(tensor)
    columns = tensor.type.channels // count
    is_softmax = not isinstance(tensor.primitive, AttentionBackward)
    first = w.let(number * tile.threads_down)
    end = w.let(rows.end * columns)

    def coord(item: Expr) -> Coord:
        rest, step = w.divmod(w.let(first + item), w.steps if rows.spans_time else 1)
        row, column = w.divmod(rest, columns)
        return rows.coord(w.let(step * w.batch + row))._replace(c=w.let(column * count))

    def store(at: Coord, channel: Expr, total: Expr, maximum: Expr, denominator: Expr) -> None:
        at = at._replace(c=at.c + channel)
        if is_softmax:
            is_log = isinstance(tensor.primitive, LogSumExp)
            total = maximum + call("log", denominator) if is_log else call("/", total, denominator)
            total = w.let(select(_is_within_length(w, tensor, at), total, ZERO))
        w.store(at, {tensor: total})

    slice_, item = w.divmod(THREAD, tile.threads_down) if tile.slices > 1 else (0, THREAD)
    with w.when(first + item < end):
        at = coord(item)
        *totals, maximum, denominator = found = _over_band(w, tensor, at, slice_, tile.slices)
        if tile.slices == 1:
            for channel, total in enumerate(totals):
                store(at, channel, total, maximum, denominator)
            return
        for place, value in enumerate(found if is_softmax else totals):
            w.assign(SHARED[THREAD + place * w.threads], value)
    w.barrier()
    results = tile.threads_down * count
    with w.loop(divide_up(results, w.threads)) as round_:
        result = w.let(round_ * w.threads + THREAD)
        with w.when(results % w.threads == 0 or result < results):
            index, item = w.divmod(result, tile.threads_down)
            with w.when(first + item < end):
                store(coord(item), index, *_merge_slices(w, tile, item, index, count, is_softmax))


def _over_band(w: StageWriter, tensor: Tensor, at: Coord, slice_: Expr, slices: int) -> list[Expr]:
    """A thread's weighted sums, and then the running maximum and denominator of its online softmax.

    The backward pass needs no such rescaling, since it is given the logsumexp.
    """
    primitive = tensor.primitive
    assert isinstance(primitive, FlashAttention)
    length, own, others, *rest = tensor.operands
    count = channels_per_thread(tensor)
    width = own.type.channels // primitive.heads
    head = at.c if isinstance(primitive, LogSumExp) else w.divmod(at.c, width)[0]
    key_head = head
    value_channel = at.c
    if isinstance(primitive, GroupedAttention):
        key_head = w.divmod(head, primitive.sharing)[0]
        value_channel = w.let(at.c + (key_head - head) * width)
    first, end = _span(w, primitive.band, at)
    end = call("min", end, call("int", w.read(length, at))) if primitive.limits[1] else end
    totals = [w.variable() for _ in range(count)]
    maximum = w.variable(LOWEST)  # finite, since an empty slice would else give exp(-inf + inf)
    denominator = w.variable()

    def dot(mine: Tensor, theirs: Tensor, there: Coord) -> Expr:
        operands = (w.row(mine, at), head), (w.row(theirs, there), key_head)
        total = w.variable()
        vector = math.gcd(width, VECTOR_WIDTH)
        with w.loop(width, 0, vector, min(width // vector, MOST_UNROLLED)) as channel:
            pairs = zip(*(w.read_vector(row, n * width + channel, vector) for row, n in operands), strict=True)
            w.assign(total, sum((a * b for a, b in pairs), total))
        return total

    stop = w.let(select(_is_within_length(w, tensor, at), end, first))
    with w.loop(stop, first + slice_, slices) as other:
        # Threads start from the end that their bands have in common, so that a warp's load is one broadcast.
        is_descending = primitive.band.after > primitive.band.before
        there = at.moved(t=w.let(stop - 1 - (other - first)) if is_descending else other)
        score = dot(own, others, there)
        rescale: Expr = 1
        if isinstance(primitive, AttentionBackward):
            of_head = (there if primitive.transposed else at)._replace(c=head)
            weight = w.let(call("exp", score - w.read(rest[1], of_head)))
            if rest[2:]:
                weight = w.let(weight * (dot(rest[2], rest[3], there) - w.read(rest[4], of_head)))
        else:
            higher = w.let(select(score > maximum, score, maximum))
            weight = w.let(call("exp", score - higher))
            rescale = w.let(call("exp", maximum - higher))
            w.assign(denominator, denominator * rescale + weight)
            w.assign(maximum, higher)
        if rest:
            row = w.row(rest[0], there)
            vector = math.gcd(count, VECTOR_WIDTH)
            values = [x for start in range(0, count, vector) for x in w.read_vector(row, value_channel + start, vector)]
            for total, value in zip(totals, values, strict=True):
                w.assign(total, total * rescale + weight * value)
    return [*totals, maximum, denominator]


def _is_within_length(w: StageWriter, tensor: Tensor, at: Coord) -> Expr:
    assert isinstance(tensor.primitive, FlashAttention)
    return at.t < call("int", w.read(tensor.operands[0], at)) if tensor.primitive.limits[0] else True


def _merge_slices(w: StageWriter, tile: Tile, item: Expr, channel: Expr, count: int, is_softmax: bool) -> list[Expr]:
    """Adds up the slices of one channel, each rescaled to the largest of their maxima, as in flash decoding."""

    def staged(place: Expr, slice_: Expr) -> Expr:
        return SHARED[item + slice_ * tile.threads_down + place * w.threads]

    total = w.variable()
    maximum = w.variable(LOWEST)
    denominator = w.variable()
    unroll = min(tile.slices, MOST_UNROLLED)
    if is_softmax:
        with w.loop(tile.slices, unroll=unroll) as slice_:
            theirs = w.let(staged(count, slice_))
            w.assign(maximum, select(theirs > maximum, theirs, maximum))
    with w.loop(tile.slices, unroll=unroll) as slice_:
        rescale = w.let(call("exp", staged(count, slice_) - maximum)) if is_softmax else 1
        w.assign(total, total + staged(channel, slice_) * rescale)
        if is_softmax:
            w.assign(denominator, denominator + staged(count + 1, slice_) * rescale)
    return [total, maximum, denominator]


def _span(w: StageWriter, band: Band, at: Coord) -> tuple[Expr, Expr]:
    """The first step of the band, and its end."""
    before, after = (min(side, LONGEST_REACH) for side in band)
    return w.let(call("int", call("max", -w.clock, at.t - before))), w.let(call("min", w.steps, at.t + (after + 1)))
