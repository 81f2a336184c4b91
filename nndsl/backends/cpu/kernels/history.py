"""How kernels reach other steps of a tensor, which in a stream is a ring buffer; and the kernel of `delayed(index)`."""

from dataclasses import dataclass

from nndsl.backends.cpu.codegen.abi import BandDetails, Timing
from nndsl.backends.cpu.codegen.blocks import Grid, KernelCall
from nndsl.backends.cpu.codegen.emitter import WORD, Value

TARGET = 0
"""These kernels write straight to this operand. The primitive's own operands follow it."""


@dataclass(frozen=True)
class History:
    """An operand at any step. In a stream, the steps of earlier calls are negative."""

    grid: Grid
    timing: Timing
    clock: Value

    def at(self, step: Value, row: Value | int = 0, column: Value | int = 0) -> Value:
        address: Value = self.grid.at(row, column) + ((step + self.clock) & self.timing.ring_mask) * self.timing.stride
        return address


def history_of(work: KernelCall, number: int) -> History:
    timing = work.details.record(BandDetails).timings.record(Timing, number)
    return History(work.operand(number), timing, work.block.clock)


def band_around(work: KernelCall, first: Value, last: Value, length: Value) -> tuple[Value, Value]:
    """The start and stop of the bands of the steps from `first` to `last`."""
    details = work.details.record(BandDetails)
    return (first - details.before).at_least(0 - work.block.clock), (last + details.after + 1).at_most(length)


def recall(work: KernelCall, transposed: bool) -> None:
    """The transpose adds each step onto the one that it recalls, which the scan has yet to reach."""
    emit, details, now = work.emit, work.details.record(BandDetails), work.block.time
    destination, values, distances = (history_of(work, number) for number in range(3))
    if transposed:
        is_first = now.equals((details.after > 0).where(details.steps - 1, 0))
        with emit.when(is_first), emit.range(details.steps) as step, work.cells() as cell:
            destination.at(step, *cell).store(emit.real_vector(0))
    before, after = (details.after, details.before) if transposed else (details.before, details.after)
    most, least = (now + work.block.clock).at_most(before), (now + 1 - details.steps).at_least(0 - after)
    with emit.range(work.block.rows) as row:
        given = distances.at(now, row).load(emit.real)
        is_near = given.intrinsic("fabs") < 2.0**62
        distance = is_near.where(given, 0).to(WORD)
        exists = distance.to(emit.real).equals(given) & (distance >= least) & (distance <= most)
        then = now - exists.where(distance, 0)
        with emit.range(work.block.columns) as column:
            if transposed:
                total = destination.at(then, row, column)
                total.store(total.load(emit.vector) + exists.where(values.at(now, row, column).load(emit.vector), 0))
            else:
                destination.at(now, row, column).store(exists.where(values.at(then, row, column).load(emit.vector), 0))
