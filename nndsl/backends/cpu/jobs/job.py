"""Writes a plan, for one batch size and length, as the tables that the runner walks."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nndsl.backends.cpu.codegen import abi
from nndsl.backends.cpu.codegen.abi import CACHE_LINE, EXTRA, FIRST_ARRAY, Task
from nndsl.backends.cpu.codegen.emitter import WORD_BYTES
from nndsl.backends.cpu.jit import address_of
from nndsl.backends.cpu.jobs.blocking import blocking_of, direction_of
from nndsl.backends.cpu.jobs.checked import CheckedLocations, tables_for
from nndsl.backends.cpu.jobs.locations import Locations
from nndsl.backends.cpu.jobs.partition import Partitioner, Round, TaskGroup
from nndsl.backends.cpu.jobs.site import Site, Slots
from nndsl.backends.cpu.jobs.stage_calls import ORDER_BYTES, scratch_bytes, write_stage
from nndsl.backends.cpu.jobs.static_tables import StaticTables
from nndsl.backends.cpu.kernels.catalog import Kernel
from nndsl.backends.cpu.target import Target
from nndsl.memory import check_memory
from nndsl.passes.layout import layout_of, round_up
from nndsl.schedule.costs import choose_chunks
from nndsl.schedule.memory import allocate
from nndsl.schedule.plan import Plan, Stage, Step
from nndsl.tensor.program import Array, Extents, Tensor


@dataclass(frozen=True)
class Setting:
    """All that the jobs of one program have in common. `arrays` are the inputs and outputs, in the caller's order."""

    plan: Plan
    target: Target
    dtype: np.dtype[Any]
    variables: Mapping[str, int]
    arrays: Sequence[Tensor | None]
    static: StaticTables


class Job:
    """Its workspace holds the address of each space, shared memory, local memory, and each thread's scratch."""

    def __init__(self, setting: Setting, extents: Extents, is_ordered: bool, capacity: int, threads: int) -> None:
        plan, target, item = setting.plan, setting.target, setting.dtype.itemsize
        self._target, self._extents, self._is_ordered = target, extents, is_ordered
        self._written: dict[tuple[tuple[Step, ...], int, bool], int] = {}
        self._most_slots = self._most_scratch = 0
        self.stages: list[tuple[Stage, abi.StageRecord]] = []  # for a profiler
        self.threads = threads
        chunks = choose_chunks(plan, extents, target.lanes, threads)
        memory = allocate(plan, extents, chunks, lambda tensor: layout_of(tensor, target.lanes), capacity)
        partitioner = Partitioner(plan, extents, chunks, self.threads, target)

        space_count = FIRST_ARRAY + len(setting.arrays)
        self._tables = tables_for(target, space_count, threads)
        shared_size, local_size = (round_up(memory.sizes[name] * item, CACHE_LINE) for name in ("shared", "local"))
        regions = {"shared": round_up(space_count * WORD_BYTES, CACHE_LINE)}
        regions["local"] = regions["shared"] + shared_size
        local_stride = local_size * partitioner.is_by_chunks
        scratch_start = regions["local"] + local_size + local_stride * (self.threads - 1)
        self.state_size = memory.sizes["state"] * item
        self.state_offsets = [place.offset * item for place in memory.places.values() if place.region == "state"]
        self.output_shapes = [output.full_shape(extents) for output in plan.program.outputs.values()]
        needed = scratch_start + self.state_size + item * sum(map(math.prod, self.output_shapes))
        if self.state_size > needed / 2:
            purpose = f"remembering {capacity:,} steps of a batch of {extents.batch:,}"
            check_memory(needed, purpose, "use fewer rows, a shorter `window` or shorter delays")
        else:
            check_memory(needed, f"a batch of {extents.batch:,}", "use fewer rows or shorter sequences at a time")

        self._locations = (CheckedLocations if target.checked else Locations)(
            memory=memory,
            extents=extents,
            chunks=chunks,
            lanes=target.lanes,
            dtype=setting.dtype,
            variables=setting.variables,
            spaces={tensor: FIRST_ARRAY + number for number, tensor in enumerate(setting.arrays) if tensor},
            regions=regions,
            thread_stride=local_stride,
            tables=self._tables,
            static=setting.static,
        )
        delayed = (memory.places[view.base] for stage in plan.stages for view in stage.reads if view.delay)
        zeros = self._tables.zeros(max((place.time for place in delayed), default=0) * item)
        rounds = [self._round(round_) for round_ in partitioner.rounds()]
        advances = [0] * FIRST_ARRAY + [x.type.size * item if x and not x.type.batch else 0 for x in setting.arrays]
        advances[EXTRA] = extents.batch * ORDER_BYTES
        slots_size = round_up(self._most_slots * WORD_BYTES, CACHE_LINE)
        scratch_stride = round_up(slots_size + self._most_scratch, CACHE_LINE)
        self.workspace_size = scratch_start + self.threads * scratch_stride
        record = abi.JobRecord(
            rounds=self._tables.records(rounds),
            round_count=len(rounds),
            space_count=space_count,
            advances=self._tables.words(advances),
            steps=extents.steps,
            zeros=zeros,
            threads_offset=scratch_start,
            thread_stride=scratch_stride,
            scratch_offset=slots_size,
            run_task=address_of(Kernel("run_task", target)),
        )
        self.address = self._tables.job(record, setting.static.tables)

    def _round(self, round_: Round) -> abi.RoundRecord:
        tasks = [np.concatenate([self._tasks(share, bool(round_.ticks)) for share in phase]) for phase in round_.phases]
        phases = [abi.PhaseRecord(self._tables.array(table), len(table)) for table in tasks]
        return abi.RoundRecord(self._tables.records(phases), len(phases), round_.ticks or 1)

    def _tasks(self, share: TaskGroup, one_tick: bool) -> Array:
        key = share.steps, share.rows, one_tick
        if key not in self._written:
            self._written[key] = self._tables.records([self._step(step, share.rows, one_tick) for step in share.steps])
        tasks = np.tile(Task(self._written[key], len(share.steps), 0, *share.bounds), (len(share.chunks), 1))
        tasks[:, Task._fields.index("chunk")] = share.chunks
        return tasks

    def _step(self, step: Step, rows: int, one_tick: bool) -> abi.StepRecord:
        slots, direction, extents = Slots(), direction_of(step), self._extents._replace(batch=rows)
        stages, target, in_scan = [], self._target, bool(direction)
        for stage in step.stages:
            blocking = blocking_of(stage, extents, in_scan, target)
            site = Site(stage, blocking, extents, in_scan, target, self._locations, slots)
            stages.append(write_stage(site, self._is_ordered))
            self.stages.append((stage, stages[-1]))
            self._most_scratch = max(self._most_scratch, scratch_bytes(site))
        self._most_slots = max(self._most_slots, slots.count)
        return abi.StepRecord(
            stages=self._tables.records(stages),
            stage_count=len(stages),
            fixed=self._tables.records(slots.fixed),
            fixed_count=len(slots.fixed),
            first_time=extents.steps - 1 if direction < 0 else 0,
            time_count=extents.steps if direction and not one_tick else 1,
            direction=direction,
        )
