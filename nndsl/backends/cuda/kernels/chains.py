"""Persistent blocks: each takes its own rows through a chain of stages, or all steps of a scan, in one launch.

It keeps a copy of those rows in shared memory (their *mirror*), and reads them there.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from nndsl.backends.cuda.codegen.operands import Point, Rows, Writer
from nndsl.backends.cuda.codegen.source import SHARED_BYTES, Place, plus, times
from nndsl.backends.cuda.kernels.demand import WIDEST_LOAD
from nndsl.backends.cuda.kernels.packing import MOMENTS, Part
from nndsl.backends.cuda.kernels.tiles import Tiled, write_tile
from nndsl.passes.layout import divide_up, round_up
from nndsl.schedule.plan import is_computed
from nndsl.tensor.leaves import Input
from nndsl.tensor.program import Tensor
from nndsl.tensor.views import View

MOST_SLOTS = 8
"""Each slot of a mirror takes code to fill, so what has a longer delay is read from global memory."""
PREFETCH_REGISTERS, MOST_PREFETCHED_STEPS = 24, 16
"""A scan prefetches as many steps at a time as fit in so many registers of each thread."""


def write_chain(w: Writer, part: Part, block: str, step: str) -> None:
    """A chain of examples that has time, and is no scan, does one `step`."""
    first = w.let(times(block, part.owned)) if part.units.batch else "0"
    count = w.let(f"min({part.owned}, {w.rows(part.units)} - {first})") if part.owned > 1 else "1"
    chain = _Chain(w, part, first, count, max(work.room for work in part.works))
    if part.direction:
        chain.scan()
    else:
        chain.once(step)
    w.mirrors = {}


@dataclass
class _Chain:
    """The block has `count` units from the `first` on. Mirrors lie after the tiles' `room`."""

    w: Writer
    part: Part
    first: str
    count: str
    room: int
    _taken: list[tuple[int, int, float]] = field(default_factory=list)

    def once(self, step: str) -> None:
        works = self.part.works
        last_read = {view.base: n for n, work in enumerate(works) for view in work.stage.reads if not view.delay}
        for number, work in enumerate(works):
            self._taken = [taken for taken in self._taken if taken[2] >= number]
            for tensor in work.stage.stored:
                if last_read.get(tensor, 0) > number and (start := self._mirror(tensor, 1, last_read[tensor])):
                    self.w.mirrors[tensor, 0] = str(start[0])
            self._stage(work, step, None)
            if work is not works[-1]:
                self.w.barrier()

    def scan(self) -> None:
        """Runs the steps in windows. During one, the next one's inputs are on their way from global memory.

        A step is a chain of latencies, so the code that prefetches would cost a third of it if it ran at each one.
        """
        w, works, direction = self.w, self.part.works, self.part.direction
        made = {tensor for work in works for tensor in work.stage.stored}
        reads = list(dict.fromkeys(View(*view[:2]) for work in works for view in work.stage.reads))
        delays = {x.base: {0, *(view.delay for view in reads if view.base is x.base)} for x in reads if x.base in made}
        longest, kept = {base: max(map(abs, found)) for base, found in delays.items()}, {}
        for base, delay in longest.items():
            slots = 1 << delay.bit_length()
            if slots <= MOST_SLOTS and (starts := self._mirror(base, slots)):
                kept[base] = starts
        window, ahead = self._to_prefetch([view for view in reads if view.base not in made])
        for base, starts in kept.items():
            for back in range(1, longest[base] + 1):
                self._copy(View(base, back * direction), self._step_at("0"), starts[-back])
        with self._prefetching(ahead, "0"):
            before = w.mark()
        w.barrier()
        with w.loop(w.steps, 0, window) as first:
            end = w.let(f"min({first} + {window}, {w.steps})")
            with self._prefetching(ahead, end), w.loop(end, first) as count:
                for base, starts in kept.items():
                    for delay in delays[base]:
                        w.mirrors[base, delay] = self._slot(starts, count, -abs(delay))
                w.mirrors |= {view[:2]: self._slot(starts, count, 0) for view, starts in ahead.items()}
                step = self._step_at(count)
                for work in works:
                    self._stage(work, step, before)
                    w.barrier()
            w.barrier()

    def _step_at(self, count: str) -> str:
        return self.w.let(count if self.part.direction > 0 else f"{self.w.steps} - 1 - {count}")

    def _stage(self, work: Tiled, step: str, before_scan: Place | None) -> None:
        w, part, type_ = self.w, self.part, work.stage.type

        def point(row: str) -> Point:
            own, position = w.divided(row, type_.positions) if part.owned > 1 else ("0", row)
            if part.units == MOMENTS:
                return w.point(w.let(plus(times(self.first, type_.positions), row)), type_)._replace(own=own)
            return Point(step, w.let(plus(self.first, own)), position if type_.positions > 1 else "0", own=own)

        rows = Rows(w.let(times(self.count, type_.positions)), point)
        with w.loop(tiles := work.tile.needed(work.demand, part.owned * type_.positions)) as number:
            write_tile(w, work, rows, number, before_scan)
            if work.room and tiles > 1:
                w.barrier()

    def _mirror(self, tensor: Tensor, slots: int, until: float = float("inf")) -> range:
        """The start of each slot, in the first gap that has room for them. There may be none."""
        size, start = round_up(self.part.owned * tensor.type.size, WIDEST_LOAD), self.room
        for begins, ends, _ in sorted(self._taken):
            if start + slots * size > begins:
                start = ends
        if (start + slots * size) * self.w.target.item > SHARED_BYTES:
            return range(0)
        self._taken.append((start, start + slots * size, until))
        self.w.share(start + slots * size)
        return range(start, start + slots * size, size)

    def _slot(self, starts: range, count: str, shift: int) -> str:
        slot = f"({plus(count, shift % len(starts))}) & {len(starts) - 1}" if starts[1:] else "0"
        return self.w.let(plus(times(slot, starts.step), starts.start))

    def _to_prefetch(self, views: Sequence[View]) -> tuple[int, dict[View, range]]:
        """The steps in a window, and a slot for each of them in each view that there is room for."""
        w = self.w

        def registers(view: View, steps: int) -> int:
            return divide_up(steps * self.part.owned * view.base.type.size, w.geometry.threads)

        views = [x for x in views if x.base.type.time and (is_computed(x.base) or isinstance(x.base.primitive, Input))]
        free = SHARED_BYTES // w.target.item - max((end for _, end, _ in self._taken), default=self.room)
        left, window = (
            min(PREFETCH_REGISTERS, free // w.geometry.threads),
            min(MOST_PREFETCHED_STEPS, w.target.extents.steps),
        )
        while window > 1 and sum(registers(view, window) for view in views) > left:
            window //= 2
        ahead = {}
        for view in views:
            if registers(view, window) <= left and (starts := self._mirror(view.base, window)):
                ahead[view] = starts
                left -= registers(view, window)
        return window, ahead

    def _value(self, view: View, step: str, number: str) -> str:
        own, offset = self.w.divided(number, view.base.type.size) if self.part.owned > 1 else ("0", number)
        return self.w.row(view, Point(step, self.w.let(plus(self.first, own)))).at(offset)

    def _copy(self, view: View, step: str, start: int) -> None:
        w = self.w
        with w.loop(times(self.count, view.base.type.size), "thread", w.geometry.threads) as number:
            w.line(f"near[{plus(number, start)}] = {self._value(view, step, number)}")

    @contextmanager
    def _prefetching(self, ahead: dict[View, range], first: str) -> Iterator[None]:
        """Loads the window from step count `first` on into registers before the body, and into its slots after it.

        Numbers past the last row or step repeat that one.
        """
        w, threads, later = self.w, self.w.geometry.threads, []
        for view, starts in ahead.items():
            size = len(starts) * starts.step
            last = w.let(f"{times(self.count, view.base.type.size)} - 1")
            for offset in range(0, size, threads):
                number = w.let(
                    f"min({plus('thread', offset)}, {size - 1})" if size % threads else plus("thread", offset)
                )
                slot, within = w.divided(number, starts.step)
                step = self._step_at(w.let(f"min({plus(first, slot)}, {w.steps} - 1)"))
                value = w.let(self._value(view, step, w.let(f"min({within}, {last})")))
                later.append(f"near[{plus(number, starts.start)}] = {value}")
        yield
        for line in later:
            w.line(line)
