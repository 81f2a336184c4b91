"""Flash attention within a scan (decode, over a KV cache): a block is one step of many heads."""

from collections.abc import Callable

from nndsl.backends.cpu.codegen.blocks import KernelCall
from nndsl.backends.cpu.codegen.emitter import Value, Variable
from nndsl.backends.cpu.kernels.attention.layout import AttentionLayout
from nndsl.backends.cpu.kernels.history import TARGET, History, band_around

PARALLEL_SUMS = 4


class Decode(AttentionLayout):
    """Lanes are channels in the products, and other steps in the scores."""

    strands = 1

    def __init__(self, work: KernelCall, head: Value) -> None:
        super().__init__(work, head)
        self.steps_per_entry, self.is_valid = self.lanes, work.block.time < self.length
        self.start, stop = band_around(work, work.block.time, work.block.time, self.length)
        self.stop = self.is_valid.where(stop, 0)
        self.shift = self.lanes.bit_length() - 1

    def prepare(self, operand: int, buffer: str) -> None:
        emit, own = self.emit, self.work.operand(operand).at(0, self.column)
        with emit.range(self.details.width, step=self.lanes) as channel:
            self.place(buffer, channel >> self.shift).store(own.load(emit.vector, channel * self.item_bytes))

    def own_numbers(self, operand: int) -> list[Value]:
        return [self.work.operand(operand).at(0, self.column).load(self.emit.real).splat()]

    def other_numbers(self, history: History, step: Value) -> Value:
        with self.emit.range(self.lanes) as lane:
            number = self.other_step(history, step + lane).load(self.emit.real)
            self.buffers["spare"].store(number, lane * self.item_bytes)
        return self.load("spare", 0)

    def visible(self, step: Value, strand: int) -> Value:
        return self.emit.first_lanes((self.stop - step).at_most(self.lanes))

    def across(self, vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
        return vector.across_lanes(combine)

    def score(self, own: str, others: History, first: Value, count: Value, buffer: str) -> None:
        emit, lanes = self.emit, self.lanes
        with emit.range(count, step=lanes) as offset:
            rows = [self.other_step(others, first + offset + lane) for lane in range(lanes)]
            totals = [Variable(emit.real_vector(0)) for _ in rows]
            with emit.range(self.details.width, step=lanes) as channel:
                is_mine, mine = (
                    self.emit.first_lanes(self.details.width - channel),
                    self.load(own, channel >> self.shift),
                )
                for total, row in zip(totals, rows, strict=True):
                    added = row.load(emit.vector, channel * self.item_bytes).fma(mine, total.value)
                    total.value = is_mine.where(added, total.value)
            sums = [total.value for total in totals]
            while len(sums) > 1:
                evens, odds = range(0, 2 * lanes, 2), range(1, 2 * lanes, 2)
                sums = [a.shuffled(b, evens) + a.shuffled(b, odds) for a, b in zip(sums[::2], sums[1::2], strict=True)]
            self.place(buffer, offset >> self.shift).store(sums[0])

    def accumulate(self, values: History, first: Value, count: Value, kept: list[Value]) -> None:
        emit = self.emit
        with emit.range(self.details.width, step=self.lanes) as channel:
            parts = [Variable(emit.real_vector(0)) for _ in range(min(PARALLEL_SUMS, self.lanes))]
            with emit.range(count, step=len(parts)) as offset:
                for number, part in enumerate(parts):
                    weight = self.buffers["scores"].load(emit.real, (offset + number) * self.item_bytes).splat()
                    row = self.other_step(values, first + offset + number)
                    part.value = row.load(emit.vector, channel * self.item_bytes).fma(weight, part.value)
            total = sum((part.value for part in parts), self.load("sums", channel >> self.shift) * kept[0])
            self.place("sums", channel >> self.shift).store(total)

    def deliver(self, width: Value, result: Callable[[Value, int], Value], operand: int = TARGET) -> None:
        destination = self.work.operand(operand).at(0, self.column)
        with self.emit.range(width, step=self.lanes) as channel:
            vector = self.is_valid.where(result(channel >> self.shift, 0), 0)
            (destination + channel * self.item_bytes).store_where(self.emit.first_lanes(width - channel), vector)
