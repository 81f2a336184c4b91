"""The kernel that scores steps against their bands, and sums over those bands with the scores' exponentials.

It goes through a band in stretches whose scores stay in the first cache, and rescales its sums whenever a stretch
brings a higher score. A block is of one example: many steps of one head or, in a scan, one step of many heads.
"""

import operator
from collections.abc import Callable
from functools import partial

import numpy as np

from nndsl.backends.cpu import functions
from nndsl.backends.cpu.bands import TARGET, History, band_around, history_of
from nndsl.backends.cpu.blocks import Work
from nndsl.backends.cpu.emitter import INDEX, WORD, Value, Variable
from nndsl.backends.cpu.machine import Machine
from nndsl.backends.cpu.moves import transposed_square
from nndsl.backends.cpu.records import BandDetails
from nndsl.schedule.layout import round_up

LENGTH, OWN, OTHER, VALUES, SHIFT, SECOND_OWN, SECOND_OTHER, CENTRE = range(TARGET + 1, TARGET + 9)
STRANDS, STRETCH, PARALLEL_SUMS = 2, 64, 4
BUFFERS = ("own", "second_own", "sums", "second_sums", "scores", "second_scores", "spare")


def buffer_bytes(width: int, machine: Machine) -> int:
    """The room for each of `BUFFERS`, for heads of that width."""
    return round_up(width, STRETCH) * STRANDS * machine.vector_bytes


class Form:
    """A way to lay pairs of steps along vectors. An *entry* is `strands` vectors of scores."""

    strands: int
    steps_per_entry: int
    start: Value
    stop: Value

    def __init__(self, work: Work, column: Value | int) -> None:
        self.work, self.emit, self.column, self.details = work, work.emit, column, work.details.record(BandDetails)
        self.lanes, self.item_bytes = self.emit.machine.lanes, self.emit.machine.item_bytes
        self.length = work.operand(LENGTH).at(0).load(self.emit.real).to(WORD)
        self.buffers = {name: work.block.scratch + self.details.room * n for n, name in enumerate(BUFFERS)}

    def place(self, buffer: str, entry: Value | int, strand: Value | int = 0) -> Value:
        address: Value = self.buffers[buffer] + (entry * self.strands + strand) * self.emit.machine.vector_bytes
        return address

    def load(self, buffer: str, entry: Value | int, strand: Value | int = 0) -> Value:
        return self.place(buffer, entry, strand).load(self.emit.vector)

    def lanes_below(self, count: Value) -> Value:
        return self.emit.lane_numbers() < count.to(INDEX).spread()

    def other_step(self, history: History, step: Value) -> Value:
        """A tile that runs past the band repeats the last step."""
        return history.at(step.at_most(self.stop - 1), 0, self.column)

    def prepare(self, operand: int, buffer: str) -> None:
        """Copies the own steps' vectors to a buffer."""
        raise NotImplementedError

    def own_numbers(self, operand: int) -> list[Value]:
        raise NotImplementedError

    def other_numbers(self, history: History, step: Value) -> Value:
        raise NotImplementedError

    def visible(self, step: Value, strand: int) -> Value:
        raise NotImplementedError

    def across(self, vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
        """Combines the lanes that belong to the same own step."""
        raise NotImplementedError

    def score(self, own: str, others: History, first: Value, count: Value, buffer: str) -> None:
        raise NotImplementedError

    def accumulate(self, values: History, first: Value, count: Value, kept: list[Value]) -> None:
        """Multiplies the sums by `kept`, and adds the values times the weights that have replaced the scores."""
        raise NotImplementedError

    def deliver(self, width: Value, result: Callable[[Value, int], Value]) -> None:
        """`result` gives a strand of an entry of the sums."""
        raise NotImplementedError


class ManySteps(Form):
    """Each lane is one of the own steps. So a softmax needs no shuffle, and a head may have any width."""

    strands, steps_per_entry = STRANDS, 1

    def __init__(self, work: Work) -> None:
        super().__init__(work, 0)
        block, details = work.block, self.details
        self.height, self.first, self.last = self.emit.machine.registers // 4, block.first_row, block.rows - 1
        self.last += self.first
        self.start, stop = band_around(work, self.first, self.last, self.length)
        self.stop = (self.first < self.length).where(stop, 0)
        self.steps = [
            self.emit.lane_numbers() + (self.first + n * self.lanes).to(INDEX).spread() for n in range(STRANDS)
        ]
        before, after = (side.at_most(details.steps).to(INDEX).spread() for side in (details.before, details.after))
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
        return history.at(step).load(self.emit.real).spread()

    def visible(self, step: Value, strand: int) -> Value:
        (lowest, highest), steps = self.bands[strand], step.to(INDEX).spread()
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
        emit, lines = self.emit, range(self.height)

        def add_all(is_edge: bool) -> None:
            with emit.range(self.details.width, step=self.height) as channel:
                tile = [
                    [Variable(self.load(sums, channel + line, n) * kept[n]) for n in range(STRANDS)] for line in lines
                ]
                with emit.range(count) as entry:
                    row = values.at(first + entry) + channel * self.item_bytes
                    self._add_products(tile, [row + line * self.item_bytes for line in lines], scores, entry, is_edge)
                self._store(tile, sums, channel)

        is_edge = (first < self.last - self.details.before) | (first + count - 1 > self.first + self.details.after)
        emit.either(is_edge, partial(add_all, True), partial(add_all, False))

    def clear_others(self, target: History) -> None:
        emit, width = self.emit, self.details.width
        with emit.range(self.details.steps) as step, emit.range(width, step=self.lanes) as channel:
            (target.at(step) + channel * self.item_bytes).store_where(
                self.lanes_below(width - channel), emit.real_vector(0)
            )

    def add_to_others(self, target: History, first: Value, count: Value) -> None:
        """Each of the other steps gets the sum of the own steps' vectors, times its weights. Lanes are channels."""
        emit, own, width = self.emit, self.work.operand(OWN), self.details.width
        with emit.range(width, step=self.lanes) as channel, emit.range(count, step=self.height) as entry:
            tile, offset = [Variable(emit.real_vector(0)) for _ in range(self.height)], channel * self.item_bytes
            with emit.range((self.last + 1).at_most(self.length) - self.first) as row:
                vector = own.at(row).load(emit.vector, offset)
                for line, total in enumerate(tile):
                    weight = self.place("scores", entry + line).load(emit.real, row * self.item_bytes)
                    total.value = weight.spread().times_plus(vector, total.value)
            is_mine = self.lanes_below(width - channel)
            for line, total in enumerate(tile):
                with emit.when(entry + line < count):
                    address = target.at(first + entry + line) + offset
                    address.store_where(is_mine, address.load_where(is_mine) + total.value)

    def deliver(self, width: Value, result: Callable[[Value, int], Value], operand: int = TARGET) -> None:
        emit, target, length = self.emit, self.work.operand(operand), self.length.to(INDEX).spread()
        with emit.range(width, step=self.lanes) as channel:
            for strand, steps in enumerate(self.steps):
                square = [(steps < length).where(result(channel + line, strand), 0) for line in range(self.lanes)]
                for line, vector in enumerate(transposed_square(square)):
                    self.place("spare", 0, strand * self.lanes + line).store(vector)
            is_mine = self.lanes_below(width - channel)
            with emit.range(self.work.block.rows) as row:
                (target.at(row) + channel * self.item_bytes).store_where(is_mine, self.load("spare", 0, row))

    def _add_products(
        self, tile: list[list[Variable]], numbers: list[Value], buffer: str, entry: Value, skips_zeros: bool
    ) -> None:
        """A step outside a lane's band has the weight 0, but may hold NaN."""
        vectors = [self.load(buffer, entry, strand) for strand in range(STRANDS)]
        for sums, address in zip(tile, numbers, strict=True):
            number = address.load(self.emit.real).spread()
            for total, vector in zip(sums, vectors, strict=True):
                added = number.times_plus(vector, total.value)
                total.value = vector.equals(0).where(total.value, added) if skips_zeros else added

    def _store(self, tile: list[list[Variable]], buffer: str, entry: Value) -> None:
        for line, sums in enumerate(tile):
            for strand, total in enumerate(sums):
                self.place(buffer, entry + line, strand).store(total.value)


class OneStep(Form):
    """Lanes are channels in the products, and other steps in the scores."""

    strands = 1

    def __init__(self, work: Work, head: Value) -> None:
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
        return [self.work.operand(operand).at(0, self.column).load(self.emit.real).spread()]

    def other_numbers(self, history: History, step: Value) -> Value:
        with self.emit.range(self.lanes) as lane:
            number = self.other_step(history, step + lane).load(self.emit.real)
            self.buffers["spare"].store(number, lane * self.item_bytes)
        return self.load("spare", 0)

    def visible(self, step: Value, strand: int) -> Value:
        return self.lanes_below((self.stop - step).at_most(self.lanes))

    def across(self, vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
        return vector.across_lanes(combine)

    def score(self, own: str, others: History, first: Value, count: Value, buffer: str) -> None:
        emit, lanes = self.emit, self.lanes
        with emit.range(count, step=lanes) as offset:
            rows = [self.other_step(others, first + offset + lane) for lane in range(lanes)]
            totals = [Variable(emit.real_vector(0)) for _ in rows]
            with emit.range(self.details.width, step=lanes) as channel:
                is_mine, mine = self.lanes_below(self.details.width - channel), self.load(own, channel >> self.shift)
                for total, row in zip(totals, rows, strict=True):
                    added = row.load(emit.vector, channel * self.item_bytes).times_plus(mine, total.value)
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
                    weight = self.buffers["scores"].load(emit.real, (offset + number) * self.item_bytes).spread()
                    row = self.other_step(values, first + offset + number)
                    part.value = row.load(emit.vector, channel * self.item_bytes).times_plus(weight, part.value)
            total = sum((part.value for part in parts), self.load("sums", channel >> self.shift) * kept[0])
            self.place("sums", channel >> self.shift).store(total)

    def deliver(self, width: Value, result: Callable[[Value, int], Value]) -> None:
        target = self.work.operand(TARGET).at(0, self.column)
        with self.emit.range(width, step=self.lanes) as channel:
            vector = self.is_valid.where(result(channel >> self.shift, 0), 0)
            (target + channel * self.item_bytes).store_where(self.lanes_below(width - channel), vector)


def pairing(work: Work, in_scan: bool, operands: int, transposed: bool, is_joint: bool) -> None:
    """`LogMass`, `SoftAverage` or `SoftSum`: each takes the operands of the one before, and more.

    If it `is_joint`, the stage's further tensors follow them: see `sharing_scores`.
    """
    if not in_scan:
        form = ManySteps(work)
        _sweep(form, operands, transposed, form if is_joint else None)
        return
    with work.emit.range(work.block.columns) as head:
        _sweep(OneStep(work, head), operands, transposed, None)


def _sweep(form: Form, operands: int, transposed: bool, joint: ManySteps | None) -> None:
    emit, width, strands, exp = form.emit, form.details.width, range(form.strands), functions.decay
    has_values, has_shift, has_second = operands >= VALUES, operands >= SHIFT, operands >= CENTRE
    far = {number: history_of(form.work, number) for number in range(OTHER, operands + 1)}
    pairs = [(OWN, "own", OTHER, "scores"), (SECOND_OWN, "second_own", SECOND_OTHER, "second_scores")][: 1 + has_second]
    mine = {number: form.own_numbers(number) for number in (SHIFT, CENTRE) if number in far and not transposed}
    for own, buffer, _, _ in pairs:
        form.prepare(own, buffer)
    with emit.range(width * form.strands * has_values, step=form.steps_per_entry) as number:
        for sums in ("sums", "second_sums")[: 1 + bool(joint and has_second)]:
            form.place(sums, 0, number >> (form.steps_per_entry.bit_length() - 1)).store(emit.real_vector(0))
    if joint and has_second:
        with emit.when(joint.first.equals(0)):
            joint.clear_others(history_of(form.work, operands + 2))
    lowest = float(np.finfo(f"f{form.item_bytes}").min)
    peaks, masses = ([Variable(emit.real_vector(start)) for _ in strands] for start in (lowest, 0))

    def each_entry(first: Value, count: Value, action: Callable[[Value, Value], None]) -> None:
        with emit.range(count, step=form.steps_per_entry) as offset:
            action(offset >> (form.steps_per_entry.bit_length() - 1), first + offset)

    def raise_peaks(entry: Value, step: Value) -> None:
        for n, peak in enumerate(peaks):
            peak.value = form.visible(step, n).where(form.load("scores", entry, n), lowest).at_least(peak.value)

    def weigh(entry: Value, step: Value) -> None:
        given = {
            number: mine.get(number) or [form.other_numbers(far[number], step)] * form.strands
            for number in (SHIFT, CENTRE)
            if number in far
        }
        for n in strands:
            weight = exp(form.load("scores", entry, n) - (given[SHIFT][n] if has_shift else peaks[n].value))
            if has_second:
                factor = form.load("second_scores", entry, n) - given[CENTRE][n]
                if joint:
                    form.place("second_scores", entry, n).store(form.visible(step, n).where(weight, 0))
                weight *= factor
            weight = form.visible(step, n).where(weight, 0)
            form.place("scores", entry, n).store(weight)
            masses[n].value += weight

    stretch = STRETCH * form.steps_per_entry
    with emit.range(form.stop, form.start, stretch) as first:
        count, kept = (form.stop - first).at_most(stretch), [emit.real_vector(1) for _ in strands]
        for _, buffer, other, scores in pairs:
            form.score(buffer, far[other], first, count, scores)
        if not has_shift:
            earlier = [peak.value for peak in peaks]
            each_entry(first, count, raise_peaks)
            for n in strands:
                peaks[n].value = form.across(peaks[n].value, Value.at_least)
                kept[n] = exp(earlier[n] - peaks[n].value)
                masses[n].value *= kept[n]
        each_entry(first, count, weigh)
        if has_values:
            form.accumulate(far[VALUES], first, count, kept)
        if joint and has_second:
            joint.accumulate(far[SECOND_OTHER], first, count, kept, second=True)
            joint.add_to_others(history_of(form.work, operands + 2), first, count)

    totals = [form.across(mass.value, operator.add) for mass in masses]
    if has_values:
        scales = [emit.real_vector(1) if has_shift else 1 / total for total in totals]
        form.deliver(width, lambda entry, n: form.load("sums", entry, n) * scales[n])

    def log_mass(entry: Value, n: int) -> Value:
        return logs[n]

    logs = [peak.value + functions.apply("log", total) for peak, total in zip(peaks, totals, strict=True)]
    if joint and has_second:
        joint.deliver(width, partial(form.load, "second_sums"), operands + 1)
    elif joint:
        joint.deliver(emit.constant(1), log_mass, operands + 1)
    elif not has_values:
        form.deliver(emit.constant(1), log_mass)
