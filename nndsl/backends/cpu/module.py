"""A program after the passes, as plans, kernels and jobs, for any `Target`. It loads no code."""

from collections.abc import Iterator, Sequence
from functools import lru_cache, partial

from nndsl.backends.cpu.jobs.job import CpuJob
from nndsl.backends.cpu.jobs.selection import select_kernels
from nndsl.backends.cpu.jobs.site import JobTemplate
from nndsl.backends.cpu.kernels.catalog import Kernel
from nndsl.backends.cpu.target import Target
from nndsl.passes.event_primitives import has_events
from nndsl.passes.layout import layout_of
from nndsl.passes.narrowing import Narrowing
from nndsl.passes.pipeline import cpu_passes, run_passes
from nndsl.passes.quantization import Precision
from nndsl.passes.rematerialization import has_axes
from nndsl.schedule.attention_fusion import fuse_attention
from nndsl.schedule.costs import Chunks, total_cycles
from nndsl.schedule.fusion import make_plan
from nndsl.schedule.gemv_scans import for_few_rows
from nndsl.schedule.memory import MemoryPlan, allocate, full_capacity
from nndsl.schedule.padding import can_skip_padding
from nndsl.schedule.plan import Plan, Step, Streaming
from nndsl.schedule.row_fusion import fuse_rows
from nndsl.schedule.slicing import slice_scans
from nndsl.schedule.stream_scans import LEAST_PREFILL, for_one_step, steps_ahead, with_ring_copies
from nndsl.schedule.wide_scans import with_wide_scans
from nndsl.tensor.program import Extents, Program

FEW_ROWS = 3
"""Up to so many rows, the steps of a small scan are GEMVs."""
BLOCK_SHARE_OF_WEIGHTS = 1 / 32
"""A stream reads all its weights once for each block of steps, so a large model wants long blocks. Their intermediate
values may take this share of the weights' bytes, which adds little to the memory."""
MOST_JOBS = 256
"""The jobs that are kept, one for each batch size and length. The oldest goes first."""


class CpuModule:
    """Like an object file, it serves any set of weights. With a `longest_block` of steps, it is a stream's.

    A stream runs calls of fewer steps than `shortest_block` with a job for one step, and others with one for a block.
    """

    def __init__(self, program: Program, inputs: Sequence[str], target: Target, longest_block: int = 0) -> None:
        if longest_block:
            program = with_ring_copies(program, with_wide_scans(program, None, has_nests=True), longest_block)
        self.program = program
        self.prologue: CpuModule | None = CpuModule(program.prologue, (), target) if program.prologue else None
        self.template = JobTemplate(target, program, inputs, streaming=bool(longest_block))
        self._block_plans = _plans_of(program, "blocks" if longest_block else None)
        caches = list(filter(None, map(steps_ahead, program.tensors)))
        self._plans = list(map(for_one_step, self._block_plans)) if caches else self._block_plans
        self._longest_block = min([longest_block, *caches])
        self.shortest_block = LEAST_PREFILL if caches else 2
        self.plans = list(dict.fromkeys([*self._plans, *self._block_plans]))
        steps = (step for plan in self.plans for step in plan.steps)
        self.kernels = list(dict.fromkeys(kernel for step in steps for kernel in self._kernels_of(step)))
        self.full_capacity = full_capacity(self.plans[0]) if longest_block else 0
        self.can_skip_padding = can_skip_padding(self.plans[0])
        self.job = lru_cache(MOST_JOBS)(partial(CpuJob, self.template))
        self.cycles = lru_cache(MOST_JOBS)(lambda plan, extents: total_cycles(plan, extents, target.lanes))
        self.step_memory = lru_cache(4)(self._step_memory)

    def plan_for(self, extents: Extents) -> Plan:
        plans = self._block_plans if extents.steps >= self.shortest_block else self._plans
        return plans[-1 if extents.batch <= FEW_ROWS else 0]

    def stream_job(self, extents: Extents, capacity: int, threads: int, most_bytes: int) -> CpuJob:
        """The job for one step or for a block, with the strides of a call of these `extents`. Both are cached."""
        weight_bytes = self.template.weight_count * self.template.target.item_bytes
        most_bytes = max(most_bytes, int(weight_bytes * BLOCK_SHARE_OF_WEIGHTS))
        steps = self.block_length(extents.batch, most_bytes) if extents.steps >= self.shortest_block else 1
        block = extents._replace(steps=steps)
        for_length = partial(self.job, self.plan_for(block), block, False, capacity, threads)
        return for_length(1).extrapolated(for_length(2), extents.steps - 1) if extents.batch > 1 else for_length(1)

    def _step_memory(self, batch: int, capacity: int) -> MemoryPlan:
        """For one step. A stream's rings lie in the same places for any steps, and however the rows are cut."""
        layouts = partial(layout_of, lanes=self.template.target.lanes)
        return allocate(self.plan_for(Extents(1, batch)), Extents(1, batch), Chunks(batch, 1), layouts, capacity)

    def block_length(self, batch: int, most_bytes: int) -> int:
        """The steps of a stream's block, or the rows of a network with no time, whose intermediate values fit."""
        sizes = self.step_memory(batch, 1).sizes
        fitting = most_bytes // max(1, (sizes["local"] + sizes["shared"]) * self.template.target.item_bytes)
        return max(1, min(self._longest_block or fitting, fitting))

    def _kernels_of(self, step: Step) -> Iterator[Kernel]:
        """All that a job of any size may call."""
        for stage in step.all_stages:
            for selected in self.template.once(select_kernels, stage, bool(step.direction)):
                yield selected.kernel
                if selected.zeros:
                    yield Kernel("zero_skipping_gemm", self.template.target)


def _plans_of(program: Program, streaming: Streaming | None) -> list[Plan]:
    """The usual plan and, if a scan has sums, a second for `FEW_ROWS`.

    With axes both fuse as for few rows. Otherwise their nests would differ, and so could a row's bits with the batch.
    """
    plans = [make_plan(program, streaming, few_rows=has_axes(program), has_nests=True)]
    if not has_events(program) and any(
        stage.sums for step in plans[0].steps if step.direction for stage in step.stages
    ):
        plans.append(for_few_rows(plans[0]))
    return [slice_scans(fuse_rows(fuse_attention(plan))) for plan in plans]


def module_of(
    program: Program,
    target: Target,
    longest_block: int,
    precision: Precision,
    exact_in_bfloat16: frozenset[str] = frozenset(),
) -> CpuModule:
    narrowing = Narrowing(precision, exact_in_bfloat16, target.has_bfloat16_dot) if target.item_bytes == 4 else None
    legal = run_passes(cpu_passes(target.lanes, target.can_permute, narrowing), program)
    return CpuModule(legal, list(program.inputs), target, longest_block)
