"""Persistent kernels: a thread block takes its own rows through a chain of stages, or all steps of a scan.

It needs no other block's results, so a barrier replaces a launch. It caches its rows in shared memory. In a scan it
also keeps weights in registers, as a persistent RNN does, and prefetches what comes from outside.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from nndsl.backends.cuda.codegen.addressing import Coord, RowRange, StageWriter
from nndsl.backends.cuda.codegen.ir import SHARED, THREAD, VECTOR_WIDTH, Expr, Statement, call, equal
from nndsl.backends.cuda.codegen.writer import SHARED_BYTES
from nndsl.backends.cuda.kernels.packing import Part
from nndsl.backends.cuda.kernels.tiles import TiledStage, write_tile
from nndsl.passes.layout import divide_up, round_up
from nndsl.schedule.plan import is_computed
from nndsl.tensor.leaves import Input
from nndsl.tensor.program import Tensor
from nndsl.tensor.views import View

MOST_SLOTS = 8  # of a cached ring buffer: each takes code to fill, so a longer delay is read from global memory
PREFETCH_REGISTERS = 24  # of each thread; a scan prefetches as many steps at a time as fit in them,
MOST_PREFETCHED_STEPS = 16  # up to so many


def write_chain(w: StageWriter, part: Part, block: Expr, step: Expr) -> None:
    """`step` is the one to run, if the chain is within a scan that has a launch for each."""
    first = w.let(block * part.per_block) if part.units.batch else 0
    count = w.let(call("min", part.per_block, w.row_count(part.units) - first)) if part.per_block > 1 else 1
    chain = _Chain(w, part, first, count, max(tiled.shared for tiled in (*part.stages, *part.replay)))
    if part.direction:
        w.direction = part.direction
        chain.write_scan()
    else:
        chain.write_once(step)
    w.cached = {}


@dataclass
class _Chain:
    """The block has `count` of the part's units, from the `first` on."""

    w: StageWriter
    part: Part
    first: Expr
    count: Expr
    tiles_end: int  # shared memory up to here is for the tiles
    allocated: list[tuple[int, int, float]] = field(default_factory=list)  # start, end and last stage of each cache

    def write_once(self, step: Expr) -> None:
        stages = self.part.stages
        last_read = {view.base: n for n, tiled in enumerate(stages) for view in tiled.stage.reads if not view.delay}
        for number, tiled in enumerate(stages):
            self.allocated = [(start, end, until) for start, end, until in self.allocated if until >= number]
            for tensor in tiled.stage.stored:
                if last_read.get(tensor, 0) > number and (slots := self._allocate(tensor, 1, last_read[tensor])):
                    self.w.cached[tensor, 0] = slots[0]
            self._write_stage(tiled, step, None)
            if tiled is not stages[-1]:
                self.w.barrier()

    def write_scan(self) -> None:
        """The time loop, strip-mined into windows and software-pipelined: one window runs while the next one loads.

        A step is a chain of latencies, so the code that prefetches would cost a third of it if it ran at each one.
        """
        w = self.w
        made = {tensor for tiled in self.part.stages for tensor in tiled.stage.stored}
        reads = list(dict.fromkeys(View(x.base, x.delay) for tiled in self.part.stages for x in tiled.stage.reads))
        delays = {x.base: {0, *(view.delay for view in reads if view.base is x.base)} for x in reads if x.base in made}
        longest = {tensor: max(map(abs, found)) for tensor, found in delays.items()}
        rings = {}
        for tensor, delay in longest.items():
            size = 1 << delay.bit_length()
            if size <= MOST_SLOTS and (slots := self._allocate(tensor, size)):
                rings[tensor] = slots
        window, prefetched = self._plan_prefetch([view for view in reads if view.base not in (*made, *w.checkpointed)])
        for tensor, slots in rings.items():  # they start with zeros, or with a stream's past
            for back in range(1, longest[tensor] + 1):
                step = self._step_at(0)
                with w.loop(self.count * tensor.type.size, THREAD, w.threads) as index:
                    value = self._load(View(tensor, back * self.part.direction), step, index)
                    w.assign(SHARED[index + slots[-back]], value)
        with self._prefetching(prefetched, 0):
            prelude = w.insertion_point()
        w.barrier()
        with w.loop(w.steps, 0, window) as first:
            end = w.let(call("min", first + window, w.steps))
            with self._prefetching(prefetched, end), w.loop(end, first) as done:
                if self.part.replay and w.steps != 1:
                    self._write_replay(done)
                for tensor, slots in rings.items():
                    w.cached |= {(tensor, delay): self._slot(slots, done, abs(delay)) for delay in delays[tensor]}
                w.cached |= {(view.base, view.delay): self._slot(slots, done, 0) for view, slots in prefetched.items()}
                step = self._step_at(done)
                for tiled in self.part.stages:
                    self._write_stage(tiled, step, prelude)
                    w.barrier()
            w.barrier()

    def _write_replay(self, done: Expr) -> None:
        """On coming to a checkpoint, works out the steps of its segment again. It goes through global memory alone."""
        w = self.w
        w.cached = {}
        last = w.argument("segment_mask")
        with w.when((done > 0) & equal((w.steps - done) & last, 0)), w.loop(last) as number:
            for tiled in self.part.replay:
                self._write_stage(tiled, self._step_at(w.let(done + last - number)), None)
                w.barrier()

    def _step_at(self, done: Expr) -> Expr:
        """The step of time that comes after so many are `done`."""
        return self.w.let(done if self.part.direction > 0 else self.w.steps - 1 - done)

    def _split(self, index: Expr, size: int) -> tuple[Expr, Expr]:
        """Which of the block's units of that size an index falls in, and where in it."""
        return self.w.divmod(index, size) if self.part.per_block > 1 else (0, index)

    def _write_stage(self, tiled: TiledStage, step: Expr, prelude: Statement | None) -> None:
        w = self.w
        type_ = tiled.stage.type

        def coord(row: Expr) -> Coord:
            local, position = self._split(row, type_.positions)
            if self.part.units.time:
                return w.coord(w.let(self.first * type_.positions + row), type_)._replace(local=local)
            return Coord(step, w.let(self.first + local), position if type_.positions > 1 else 0, local=local)

        rows = RowRange(w.let(self.count * type_.positions), coord)
        tiles = tiled.tile.needed(tiled.shape, self.part.per_block * type_.positions)
        with w.loop(tiles) as number:
            write_tile(w, tiled, rows, number, prelude)
            if tiled.shared and tiles > 1:
                w.barrier()

    def _allocate(self, tensor: Tensor, slots: int, until: float = math.inf) -> range:
        """First fit in shared memory. Gives the start of each slot for the block's rows, or none if they do not fit."""
        size = round_up(self.part.per_block * tensor.type.size, VECTOR_WIDTH)
        start = self.tiles_end
        for begins, ends, _ in sorted(self.allocated):
            if start + slots * size > begins:
                start = ends
        end = start + slots * size
        if end * self.w.variant.itemsize > SHARED_BYTES:
            return range(0)
        self.allocated.append((start, end, until))
        self.w.reserve_shared(end)
        return range(start, end, size)

    def _slot(self, slots: range, done: Expr, back: int) -> Expr:
        """Where a ring buffer has the step that came so far `back`."""
        slot = (done + -back % len(slots)) & (len(slots) - 1) if len(slots) > 1 else 0
        return self.w.let(slot * slots.step + slots.start)

    def _plan_prefetch(self, views: Sequence[View]) -> tuple[int, dict[View, range]]:
        """The steps in a window, and a slot for each of them in each view that there is room for."""
        w = self.w

        def registers(view: View, steps: int) -> int:
            return divide_up(steps * self.part.per_block * view.base.type.size, w.threads)

        views = [x for x in views if x.base.type.time and (is_computed(x.base) or isinstance(x.base.primitive, Input))]
        free = SHARED_BYTES // w.variant.itemsize - max((end for _, end, _ in self.allocated), default=self.tiles_end)
        spare = min(PREFETCH_REGISTERS, free // w.threads)
        window = min(MOST_PREFETCHED_STEPS, w.variant.extents.steps)
        while window > 1 and sum(registers(view, window) for view in views) > spare:
            window //= 2
        prefetched = {}
        for view in views:
            if registers(view, window) <= spare and (slots := self._allocate(view.base, window)):
                prefetched[view] = slots
                spare -= registers(view, window)
        return window, prefetched

    def _load(self, view: View, step: Expr, index: Expr) -> Expr:
        """An element of the block's rows, from global memory."""
        local, offset = self._split(index, view.base.type.size)
        return self.w.row(view, Coord(step, self.w.let(self.first + local))).at(offset)

    @contextmanager
    def _prefetching(self, prefetched: dict[View, range], done: Expr) -> Iterator[None]:
        """Loads the window after `done` steps into registers before the body, and into shared memory after it.

        Indexes past the last row or step are clamped, so that no load needs a branch.
        """
        w = self.w
        stores = []
        for view, slots in prefetched.items():
            size = len(slots) * slots.step
            last = w.let(self.count * view.base.type.size - 1)
            for offset in range(0, size, w.threads):
                index = w.let(call("min", THREAD + offset, size - 1) if size % w.threads else THREAD + offset)
                slot, within = w.divmod(index, slots.step)
                step = self._step_at(w.let(call("min", done + slot, w.steps - 1)))
                value = w.let(self._load(view, step, w.let(call("min", within, last))))
                stores.append((SHARED[index + slots.start], value))
        yield
        for target, value in stores:
            w.assign(target, value)
