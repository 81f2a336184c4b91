"""Flash attention over whole sequences (prefill, and training): a block is many steps of one head."""

from collections.abc import Callable
from functools import partial

from nndsl.backends.cpu.codegen.blocks import KernelCall
from nndsl.backends.cpu.codegen.emitter import INDEX, Value, Variable
from nndsl.backends.cpu.kernels.attention.layout import OWN, STRANDS, AttentionLayout
from nndsl.backends.cpu.kernels.copies import transposed_square
from nndsl.backends.cpu.kernels.history import TARGET, History, band_around


class Prefill(AttentionLayout):
    """Each lane is one of the own steps. So a softmax needs no shuffle, and a head may have any width."""

    strands, steps_per_entry = STRANDS, 1

    def __init__(self, work: KernelCall) -> None:
        super().__init__(work, 0)
        block, details = work.block, self.details
        self.height, self.first, self.last = self.emit.target.registers // 4, block.first_row, block.rows - 1
        self.last += self.first
        self.start, stop = band_around(work, self.first, self.last, self.length)
        self.stop = (self.first < self.length).where(stop, 0)
        self.steps = [
            self.emit.lane_numbers() + (self.first + n * self.lanes).to(INDEX).splat() for n in range(STRANDS)
        ]
        before, after = (side.at_most(details.steps).to(INDEX).splat() for side in (details.before, details.after))
        self.bands = [(steps - before, steps + after) for steps in self.steps]

    def prepare(self, operand: int, buffer: str, width: Value | int | None = None) -> None:
        emit, grid, last_row = self.emit, self.work.operand(operand), self.work.block.rows - 1
        channels = emit.range(self.details.width if width is None else width, step=self.lanes)
        with channels as channel, emit.range(STRANDS) as strand:
            rows = [grid.at((strand * self.lanes + line).at_most(last_row)) for line in range(self.lanes)]
            square = transposed_square([row.load(emit.vector, channel * self.item_bytes) for row in rows])
            for line, vector in enumerate(square):
                self.place(buffer, channel + line, strand).store(vector)

    def own_numbers(self, operand: int) -> list[Value]:
        self.prepare(operand, "spare", 1)
        return [self.load("spare", 0, strand) for strand in range(STRANDS)]

    def other_numbers(self, history: History, step: Value) -> Value:
        return history.at(step).load(self.emit.real).splat()

    def visible(self, step: Value, strand: int) -> Value:
        (lowest, highest), steps = self.bands[strand], step.to(INDEX).splat()
        within: Value = (steps >= lowest) & (steps <= highest)
        return within

    def across(self, vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
        return vector

    def score(self, own: str, others: History, first: Value, count: Value, buffer: str) -> None:
        emit = self.emit
        with emit.range(count, step=self.height) as entry:
            rows = [self.other_step(others, first + entry + line) for line in range(self.height)]
            tile = [[Variable(emit.real_vector(0)) for _ in range(STRANDS)] for _ in rows]
            with emit.range(self.details.width) as channel:
                self._add_products(tile, [row + channel * self.item_bytes for row in rows], own, channel, False)
            self._store(tile, buffer, entry)

    def accumulate(self, values: History, first: Value, count: Value, kept: list[Value], second: bool = False) -> None:
        sums, scores = (f"{'second_' * second}{buffer}" for buffer in ("sums", "scores"))
        emit, lines, lanes = self.emit, range(self.height), self.lanes

        def add_all(is_edge: bool) -> None:
            with emit.range(self.details.width, step=self.height) as channel:
                tile = [
                    [Variable(self.load(sums, channel + line, n) * kept[n]) for n in range(STRANDS)] for line in lines
                ]
                # A tile may be taller than a vector, which is as far as loads may go past the last channel.
                starts = [channel, *((channel + n).at_most(self.details.width - 1) for n in lines[lanes::lanes])]
                with emit.range(count) as entry:
                    row = values.at(first + entry)
                    parts = [row + start * self.item_bytes for start in starts]
                    numbers = [parts[line // lanes] + line % lanes * self.item_bytes for line in lines]
                    self._add_products(tile, numbers, scores, entry, is_edge)
                self._store(tile, sums, channel)

        is_edge = (first < self.last - self.details.before) | (first + count - 1 > self.first + self.details.after)
        emit.either(is_edge, partial(add_all, True), partial(add_all, False))

    def clear_others(self, destination: History) -> None:
        emit, width = self.emit, self.details.width
        with emit.range(self.details.steps) as step, emit.range(width, step=self.lanes) as channel:
            (destination.at(step) + channel * self.item_bytes).store_where(
                self.emit.first_lanes(width - channel), emit.real_vector(0)
            )

    def add_to_others(self, destination: History, first: Value, count: Value) -> None:
        """Each of the other steps gets the sum of the own steps' vectors, times its weights. Lanes are channels."""
        emit, own, width = self.emit, self.work.operand(OWN), self.details.width
        with emit.range(width, step=self.lanes) as channel, emit.range(count, step=self.height) as entry:
            tile, offset = [Variable(emit.real_vector(0)) for _ in range(self.height)], channel * self.item_bytes
            with emit.range((self.last + 1).at_most(self.length) - self.first) as row:
                vector = own.at(row).load(emit.vector, offset)
                for line, total in enumerate(tile):
                    weight = self.place("scores", entry + line).load(emit.real, row * self.item_bytes)
                    total.value = weight.splat().fma(vector, total.value)
            is_mine = self.emit.first_lanes(width - channel)
            for line, total in enumerate(tile):
                with emit.when(entry + line < count):
                    address = destination.at(first + entry + line) + offset
                    address.store_where(is_mine, address.load_where(is_mine) + total.value)

    def deliver(self, width: Value, result: Callable[[Value, int], Value], operand: int = TARGET) -> None:
        emit, destination, length = self.emit, self.work.operand(operand), self.length.to(INDEX).splat()
        with emit.range(width, step=self.lanes) as channel:
            for strand, steps in enumerate(self.steps):
                square = [(steps < length).where(result(channel + line, strand), 0) for line in range(self.lanes)]
                for line, vector in enumerate(transposed_square(square)):
                    self.place("spare", 0, strand * self.lanes + line).store(vector)
            is_mine = self.emit.first_lanes(width - channel)
            with emit.range(self.work.block.rows) as row:
                (destination.at(row) + channel * self.item_bytes).store_where(is_mine, self.load("spare", 0, row))

    def _add_products(
        self, tile: list[list[Variable]], numbers: list[Value], buffer: str, entry: Value, skips_zeros: bool
    ) -> None:
        """A step outside a lane's band has the weight 0, but may hold NaN."""
        vectors = [self.load(buffer, entry, strand) for strand in range(STRANDS)]
        for sums, address in zip(tile, numbers, strict=True):
            number = address.load(self.emit.real).splat()
            for total, vector in zip(sums, vectors, strict=True):
                added = number.fma(vector, total.value)
                total.value = vector.equals(0).where(total.value, added) if skips_zeros else added

    def _store(self, tile: list[list[Variable]], buffer: str, entry: Value) -> None:
        for line, sums in enumerate(tile):
            for strand, total in enumerate(sums):
                self.place(buffer, entry + line, strand).store(total.value)
