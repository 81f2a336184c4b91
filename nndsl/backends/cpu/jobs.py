"""Writes a plan, for one batch size and length, as the tables that the runner walks."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nndsl.backends.cpu import records
from nndsl.backends.cpu.arena import Tables, address, aligned
from nndsl.backends.cpu.cache import address_of
from nndsl.backends.cpu.emitter import WORD_BYTES
from nndsl.backends.cpu.geometry import Geometry, direction_of, geometry_of
from nndsl.backends.cpu.kernels import Kernel
from nndsl.backends.cpu.machine import Machine
from nndsl.backends.cpu.operands import Homes
from nndsl.backends.cpu.patterns import Patterns
from nndsl.backends.cpu.records import CACHE_LINE, EXTRA, FIRST_ARRAY, Task
from nndsl.backends.cpu.stages import ORDER_BYTES, Slots, StageWriter
from nndsl.memory import check_memory
from nndsl.schedule.costs import CYCLES_WORTH_THREADS, choose_chunks, cycles
from nndsl.schedule.layout import divide_up, round_up
from nndsl.schedule.memory import allocate
from nndsl.schedule.plan import Phase, Plan, Step
from nndsl.tensor.program import Extents, Tensor

CYCLES_WORTH_A_TASK = 8_000
TASKS_PER_THREAD = 4
EVERYTHING = (0, 2**62) * 3
Bounds = tuple[int, ...]


@dataclass(frozen=True)
class Setting:
    """All that the jobs of one program have in common. `arrays` are the inputs and outputs, in the caller's order."""

    plan: Plan
    machine: Machine
    dtype: np.dtype[Any]
    threads: int
    variables: Mapping[str, int]
    arrays: Sequence[Tensor | None]
    patterns: Patterns


class Job:
    """The workspace holds the address of each space, the shared memory, and then each thread's own."""

    def __init__(self, setting: Setting, extents: Extents, is_ordered: bool) -> None:
        plan, machine, item = setting.plan, setting.machine, setting.dtype.itemsize
        self._setting, self._extents, self._is_ordered, self._tables = setting, extents, is_ordered, Tables()
        self._chunks = choose_chunks(plan, extents, machine.lanes)
        memory = allocate(plan, extents, self._chunks, machine.lanes)
        work = sum(cycles(stage, extents, machine.lanes) for stage in plan.stages)
        self.threads = setting.threads if work >= CYCLES_WORTH_THREADS else 1

        space_count = FIRST_ARRAY + len(setting.arrays)
        shared_offset = round_up(space_count * WORD_BYTES, CACHE_LINE)
        threads_offset = shared_offset + round_up(memory.sizes["shared"] * item, CACHE_LINE)
        scratch_offset, scratch_size = self._room_for_slots_and_sums()
        local_offset = scratch_offset + scratch_size
        thread_stride = round_up(local_offset + memory.sizes["local"] * item * (self._chunks.number > 1), CACHE_LINE)
        locals_start = threads_offset + (local_offset if self._chunks.number > 1 else self.threads * thread_stride)
        self.workspace_size = max(
            threads_offset + self.threads * thread_stride, locals_start + memory.sizes["local"] * item
        )
        self.state_size = memory.sizes["state"] * item
        self.output_shapes = [output.full_shape(extents) for output in plan.program.outputs.values()]
        needed = self.workspace_size + self.state_size + item * sum(map(math.prod, self.output_shapes))
        check_memory(needed, f"a batch of {extents.batch:,}", "use fewer rows or shorter sequences at a time")

        spaces = {tensor: FIRST_ARRAY + number for number, tensor in enumerate(setting.arrays) if tensor}
        regions = {"shared": shared_offset, "local": locals_start}
        self._homes = Homes(
            memory, extents, self._chunks, machine.lanes, setting.dtype, setting.variables, spaces, regions,
            thread_stride, self._tables, setting.patterns,
        )  # fmt: skip
        delayed = (memory.places[view.base] for stage in plan.stages for view in stage.reads if view.delay)
        self._zeros = aligned(max((place.time for place in delayed), default=0) * item)
        phases = [record for phase in plan.phases for record in self._phases(phase)]
        advances = [0] * FIRST_ARRAY + [x.type.size * item if x and not x.type.batch else 0 for x in setting.arrays]
        advances[EXTRA] = extents.batch * ORDER_BYTES
        self.address = self._tables.words(
            records.Job(
                self._tables.records(phases),
                len(phases),
                space_count,
                self._tables.words(advances),
                extents.steps,
                address(self._zeros),
                threads_offset,
                thread_stride,
                scratch_offset,
                address_of(Kernel("run_task", machine)),
            )
        )

    def _room_for_slots_and_sums(self) -> tuple[int, int]:
        slots = blocks = 0
        last_rows = self._extents.batch - (self._chunks.number - 1) * self._chunks.rows
        for step in (step for phase in self._setting.plan.phases for step in phase.steps):
            slots = max(slots, sum(len(stage.reads) + len(stage.stored) + 1 for stage in step.stages))
            for rows in {self._chunks.rows, last_rows}:
                for stage, g in zip(step.stages, self._geometries(step, rows), strict=True):
                    blocks = max(blocks, len(stage.sums) * g.block_rows * g.block_columns)
        return round_up(slots * WORD_BYTES, CACHE_LINE), blocks * self._setting.machine.vector_bytes

    def _geometries(self, step: Step, rows: int) -> list[Geometry]:
        extents, in_scan = self._extents._replace(batch=rows), bool(direction_of(step))
        return [geometry_of(stage, extents, in_scan, self._setting.machine) for stage in step.stages]

    def _phases(self, phase: Phase) -> Iterator[records.Phase]:
        if not phase.by_rows:
            yield self._independent(phase.steps)
        elif self._chunks.number > 1:
            yield self._by_chunks(phase.steps)
        else:  # too few rows to share out, so each large stage is shared out by itself
            for is_large, steps in itertools.groupby(phase.steps, lambda step: len(self._pieces(step)) > 1):
                if is_large:
                    yield from (self._independent([step]) for step in steps)
                else:
                    yield self._phase([self._task(list(steps), self._extents.batch)], False)

    def _by_chunks(self, steps: Sequence[Step]) -> records.Phase:
        rows, count = self._chunks
        tasks = np.tile(self._task(steps, rows), (count, 1))
        if last_rows := self._extents.batch % rows:
            tasks[-1] = self._task(steps, last_rows)
        tasks[:, Task._fields.index("chunk")] = np.arange(count)
        return records.Phase(self._tables.array(tasks), count, self._cycles(steps) >= 2 * CYCLES_WORTH_A_TASK)

    def _independent(self, steps: Sequence[Step]) -> records.Phase:
        """Neighbouring small steps make one task. Large ones come in pieces, the first halves of all first."""
        pieces, tasks = {step: self._pieces(step) for step in steps}, list[tuple[float, Task]]()
        small, done = [step for step in steps if len(pieces[step]) == 1], 0.0
        total = self._cycles(small)
        batches = defaultdict(list)
        for step in small:
            batches[done // CYCLES_WORTH_A_TASK if self.threads > 1 else 0].append(step)
            done += self._cycles([step])
        tasks += [
            (key * CYCLES_WORTH_A_TASK / max(total, 1), self._task(batch, self._extents.batch))
            for key, batch in batches.items()
        ]
        for step in steps:
            if len(pieces[step]) > 1:
                whole = self._task([step], self._extents.batch)
                tasks += [
                    ((n + 0.5) / len(pieces[step]), Task(*whole[:3], *bounds)) for n, bounds in enumerate(pieces[step])
                ]
        ordered = [task for _, task in sorted(tasks, key=lambda entry: entry[0])]
        return self._phase(ordered, len(ordered) > 1 and self._cycles(steps) >= 2 * CYCLES_WORTH_A_TASK)

    def _pieces(self, step: Step) -> list[Bounds]:
        """Cuts a stage at the edges of its blocks: by columns first, so that no two threads read the same weights."""
        wanted = min(self.threads * TASKS_PER_THREAD, int(self._cycles([step]) // CYCLES_WORTH_A_TASK))
        if self.threads == 1 or wanted < 2 or direction_of(step):
            return [EVERYTHING]
        (g,), cuts = self._geometries(step, self._extents.batch), []
        for length, unit in (
            (g.columns, min(g.block_columns, self._setting.machine.widest_tile)),
            (g.outer, 1),
            (g.rows, g.block_rows),
        ):
            size = round_up(divide_up(length, wanted), unit)
            cuts.append([(start, start + size) for start in range(0, length, size)])
            wanted = divide_up(wanted, len(cuts[-1]))
        return [(*outer, *rows, *columns) for columns, outer, rows in itertools.product(*cuts)]

    def _cycles(self, steps: Sequence[Step]) -> float:
        return sum(cycles(stage, self._extents, self._setting.machine.lanes) for step in steps for stage in step.stages)

    def _phase(self, tasks: Sequence[Task], is_shared: bool) -> records.Phase:
        return records.Phase(self._tables.records(tasks), len(tasks), is_shared)

    def _task(self, steps: Sequence[Step], rows: int) -> Task:
        return Task(self._tables.records([self._step(step, rows) for step in steps]), len(steps), 0, *EVERYTHING)

    def _step(self, step: Step, rows: int) -> records.Step:
        slots, direction, extents = Slots(), direction_of(step), self._extents._replace(batch=rows)
        stages = [
            StageWriter(
                stage, geometry, extents, bool(direction), self._is_ordered, self._setting.machine, self._homes, slots
            ).write()
            for stage, geometry in zip(step.stages, self._geometries(step, rows), strict=True)
        ]
        time = (extents.steps - 1 if direction < 0 else 0), (extents.steps if direction else 1), direction
        return records.Step(
            self._tables.records(stages), len(stages), self._tables.records(slots.fixed), len(slots.fixed), *time
        )
