"""A job: a plan, for one batch size, length and number of threads, as the tables that the runner walks."""

import math
from collections.abc import Callable, Mapping
from copy import copy

import numpy as np

from nndsl.backends.cpu.codegen.records import CACHE_LINE, WORD_BYTES, Region, Slice, address, aligned, slice_of
from nndsl.backends.cpu.jobs.blocking import blocking_of, direction_of
from nndsl.backends.cpu.jobs.calls import write_stage
from nndsl.backends.cpu.jobs.checked import CheckedWriter
from nndsl.backends.cpu.jobs.image import IMAGE, Address, ImageWriter, Symbol
from nndsl.backends.cpu.jobs.partition import Partitioner, Round, TaskGroup
from nndsl.backends.cpu.jobs.site import CallSite, JobTemplate, Locations, Slots
from nndsl.backends.cpu.kernels import runner
from nndsl.backends.cpu.kernels.catalog import Kernel
from nndsl.memory import check_memory
from nndsl.passes.layout import layout_of, round_up
from nndsl.schedule.costs import choose_chunks
from nndsl.schedule.memory import allocate, segment_length
from nndsl.schedule.plan import Plan, Stage, Step
from nndsl.tensor.program import Array, Extents
from nndsl.tensor.views import View


class CpuJob:
    """Writing its `image` compiles nothing and takes no address. A `loaded` copy has an `address` to run.

    If `is_ordered`, it picks its examples by an order. A stream's rings have room for `capacity` steps, and
    its `extents` are those of one block, in a call of that `length`. If it `is_ragged`, it skips padding: it is given
    the length of each row, and the longest rows come first.
    """

    address: int
    words: Array  # the relocated image
    _bounds: object

    def __init__(
        self,
        template: JobTemplate,
        plan: Plan,
        extents: Extents,
        is_ordered: bool,
        capacity: int,
        threads: int,
        length: int = 0,
        is_ragged: bool = False,
    ) -> None:
        target = template.target
        self._written: dict[tuple[tuple[Step, ...], int, bool], Address] = {}
        self._most_slots = 0
        self._most_scratch = 0
        self.stages: list[tuple[Stage, runner.StageRecord]] = []  # for a profiler
        self.threads = threads
        chunks = choose_chunks(plan, extents, target.lanes, threads, is_ragged)
        memory = allocate(plan, extents, chunks, lambda tensor: layout_of(tensor, target.lanes), capacity)
        partitioner = Partitioner(plan, extents, chunks, threads, target)
        self._flattens = is_ragged and partitioner.is_by_chunks

        # The workspace is laid out as `JobRecord` says. Threads that share each stage also share the local tensors.
        item = target.item_bytes
        space_count = runner.FIRST_ARRAY + len(template.arrays)
        shared_size, local_size = (round_up(memory.sizes[name] * item, CACHE_LINE) for name in ("shared", "local"))
        shared = Address(runner.WORKSPACE, round_up(space_count * WORD_BYTES, CACHE_LINE))
        local = shared.plus(shared_size)
        local_stride = local_size * partitioner.is_by_chunks
        slots = local.plus(local_size + local_stride * (threads - 1))
        self.state_size = memory.sizes["state"] * item
        self.state_offsets = [x.offset * item for x in memory.allocations.values() if x.storage == "state"]
        self.output_shapes = [output.full_shape(extents) for output in plan.program.outputs.values()]
        needed = slots.offset + self.state_size + item * sum(map(math.prod, self.output_shapes))
        if self.state_size > needed / 2:
            purpose = f"remembering {capacity:,} steps of a batch of {extents.batch:,}"
            check_memory(needed, purpose, "use fewer rows, a shorter `window` or shorter delays")
        else:
            check_memory(needed, f"a batch of {extents.batch:,}", "use fewer rows or shorter sequences at a time")

        writer = CheckedWriter(target, space_count, threads) if target.checked else ImageWriter()
        starts = {"shared": shared, "local": local, "state": Address(runner.EXTRA)}
        sizes = extents, length or extents.steps, chunks
        self._locations = Locations(template, writer, memory, *sizes, starts, local_stride, is_ordered, is_ragged)
        rounds = [self._round(round_) for round_ in partitioner.rounds()]

        delayed = (memory.allocations[view.base].time for stage in plan.stages for view in stage.reads if view.delay)
        advances = [0] * runner.FIRST_ARRAY
        if template.streaming:
            advances += [self._locations[x].time * extents.steps if x else 0 for x in template.arrays]
        else:
            advances += [x.type.size * item if x and not x.type.batch else 0 for x in template.arrays]
            advances[runner.EXTRA] = extents.batch * WORD_BYTES
        slots_size = round_up(self._most_slots * WORD_BYTES, CACHE_LINE)
        stride = round_up(slots_size + self._most_scratch, CACHE_LINE)
        self.workspace_size = slots.offset + threads * stride
        scratch = writer.bounded("the scratch", slots.plus(slots_size), stride - slots_size, stride=stride)
        slots = writer.bounded("the slots", slots, slots_size, stride=stride)
        record = runner.JobRecord(
            rounds=slice_of(rounds),
            space_count=space_count,
            advances=np.array(advances, np.int64),
            steps=extents.steps,
            is_stream=template.streaming,
            lengths_stride=chunks.rows * WORD_BYTES * is_ragged,
            segment_shift=segment_length(extents.steps).bit_length() - 1 if any(x.replay for x in plan.steps) else 0,
            zeros=Region("the zeros", aligned(max(delayed, default=0) * item), is_padded=True),
            slots_offset=slots.offset,
            scratch_offset=scratch.offset - slots.offset,
            thread_stride=writer.thread_stride(stride),
            run_task=Kernel("run_task", target),
        )
        self.image = writer.image(writer.pointer(record))

    def extrapolated(self, longer: "CpuJob", steps: int) -> "CpuJob":
        """The job for a call of so many more steps, given the one for a call of one more.

        The length of a call is only a factor in the strides of the caller's arrays, so each word is linear in it.
        """
        job = copy(self)
        job.image = self.image._replace(words=self.image.words + steps * (longer.image.words - self.image.words))
        return job

    def loaded(self, variables: Mapping[str, Array], kernel_address: Callable[[Kernel], int]) -> "CpuJob":
        """A copy whose image is relocated against these variables, and this process's kernels."""

        def address_of(symbol: Symbol) -> int:
            if isinstance(symbol, str):
                return address(variables[symbol])
            return symbol.address if isinstance(symbol, Region) else kernel_address(symbol)

        job = copy(self)
        job.words = self.image.relocated(address_of)
        job.address = address(job.words) + self.image.entry
        job._bounds = self._locations.writer.loaded(job.address, address(job.words), address_of)
        return job

    def _round(self, round_: Round) -> runner.RoundRecord:
        phases = []
        for groups in round_.phases:  # as arrays, since a large batch has thousands of chunks
            tasks = np.concatenate([self._tasks(group, bool(round_.ticks)) for group in groups])
            pointers = np.arange(runner.TaskRecord._fields.index("steps"), tasks.size, tasks.shape[1])
            phases.append(Slice(self._locations.writer.array(tasks, {IMAGE: pointers}), len(tasks)))
        return runner.RoundRecord(slice_of(phases), round_.ticks or 1)

    def _tasks(self, group: TaskGroup, one_tick: bool) -> Array:
        key = group.steps, group.rows, one_tick
        if key not in self._written:
            steps = [self._step(step, group.rows, one_tick) for step in group.steps]
            self._written[key] = self._locations.writer.pointer(steps)
        task = runner.TaskRecord(self._written[key].offset, len(group.steps), 0, *group.bounds)
        tasks = np.array([task], np.int64).repeat(len(group.chunks), 0)
        tasks[:, runner.TaskRecord._fields.index("chunk")] = group.chunks
        return tasks

    def _lies_flat(self, stage: Stage, rows: int) -> bool:
        """Whether its sums can take all steps of all rows as one axis, so that short rows share a pass over weights."""
        views = [view for view in (*stage.reads, *map(View, stage.stored)) if view.base.type.batch]
        places = (self._locations[view.base] for view in views)
        is_plain = stage.sums and all(view.base.type.time and view.base.type.positions == 1 for view in views)
        return bool(is_plain) and all(place.time == rows * place.batch for place in places)

    def _step(self, step: Step, rows: int, one_tick: bool) -> runner.StepRecord:
        slots = Slots()
        direction = direction_of(step)
        extents = Extents(self._locations.extents.steps, rows)
        records = []
        for stage in step.all_stages:
            is_flat = self._flattens and not direction and self._lies_flat(stage, rows)
            own = Extents(1, extents.steps * rows) if is_flat else extents
            blocking = blocking_of(stage, own, bool(direction), self._locations.template.target)
            site = CallSite(stage, blocking, own, direction, self._locations, slots, rows * is_flat)
            records.append(write_stage(site))
            self.stages.append((stage, records[-1]))
            self._most_scratch = max(self._most_scratch, site.scratch_bytes)
        self._most_slots = max(self._most_slots, slots.count)
        replay, stages = (slice_of(x) for x in (records[: len(step.replay)], records[len(step.replay) :]))
        time_count = extents.steps if direction and not one_tick else 1
        return runner.StepRecord(
            stages, slice_of(slots.operands), site.first_time, time_count, direction, replay, step.slices
        )
