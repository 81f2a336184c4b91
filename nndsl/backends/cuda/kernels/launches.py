"""Turns a plan into kernels and their launches, for calls up to a size. It needs no device."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from nndsl.backends.cuda.codegen.addressing import RowRange, StageWriter, Variant, elements, is_external
from nndsl.backends.cuda.codegen.ir import BLOCK, INTEGERS, THREAD, CudaKernel, Expr, equal
from nndsl.backends.cuda.codegen.writer import KernelArgument
from nndsl.backends.cuda.kernels.chains import write_chain
from nndsl.backends.cuda.kernels.costs import BLOCKS_PER_SM
from nndsl.backends.cuda.kernels.packing import Level, Packer, Part, stage_by_stage
from nndsl.backends.cuda.kernels.tiles import write_tile
from nndsl.schedule.fusion import make_plan
from nndsl.schedule.plan import Phase, Plan, Step
from nndsl.tensor.leaves import Extent
from nndsl.tensor.program import Extents, Program, Tensor

LARGEST_FOR_NARROW_INDEXES = 2**30  # elements of a tensor; half the signed range, since tiles overshoot their edges


class Launch(NamedTuple):
    kernel: CudaKernel
    arguments: list[KernelArgument]
    parts: tuple[Part, ...]

    @property
    def by_cublas(self) -> list[Tensor]:
        """The GEMMs that cuBLAS is to make just before."""
        return [tensor for part in self.parts for tiled in part.stages for tensor in tiled.by_cublas]

    @property
    def all_arguments(self) -> list[KernelArgument]:
        """The kernel's, and those of cuBLAS."""
        return self.arguments + [KernelArgument("tensor", x) for gemm in self.by_cublas for x in gemm.operands]


class LaunchGroup(NamedTuple):
    """Launches that run once or, if `direction` is 1 or -1, at each step of time."""

    launches: list[Launch]
    direction: int
    replayed: int = 0  # so many of the first are the scan's `replay`


class LaunchPlan(NamedTuple):
    plan: Plan  # with a phase for all that runs at once, so that the memory planner keeps those tensors apart
    groups: list[LaunchGroup]
    chunks: int  # the largest split-K factor

    @property
    def launches(self) -> list[Launch]:
        return [launch for group in self.groups for launch in group.launches]

    @property
    def kernels(self) -> list[CudaKernel]:
        return list(dict.fromkeys(launch.kernel for launch in self.launches))


def plan_of(program: Program, streaming: bool = False) -> Plan:
    """Plans a program that has been through the passes. Input GEMMs run before their scan, for all steps at once."""
    return make_plan(program, "one scan" if streaming else None, few_rows=True)


def size_class(plan: Plan, extents: Extents) -> Extents:
    """Shape bucketing: calls whose sizes round up to the same powers of two share their kernels."""
    has_time = any(x.type.time or x.primitive == Extent("time") for x in plan.program.tensors)
    return Extents(*(1 << (max(size, 1) - 1).bit_length() for size in (extents.steps * has_time, extents.batch)))


def is_training_step(plan: Plan) -> bool:
    return bool(plan.program.updates and plan.program.inputs)


def generate(plan: Plan, variant: Variant) -> LaunchPlan:
    packer = Packer(variant)
    steps = list(plan.steps)
    is_one_step = variant.extents.steps == 1
    # A scan of one step needs no loop, so its stages are packed with all the others.
    unrolled = [step for step in steps if step.direction and is_one_step]
    levels = packer.levels([x for step in steps for x in stage_by_stage(step)] if unrolled else steps, is_one_step)
    phases = [Phase(tuple(steps), False)] if unrolled else [Phase(_steps_of(level), False) for level in levels]
    if variant.repeats and sum(len(level.launches) for level in levels) == 1:
        levels.append(Level(((),)))  # an empty launch, since one launch cannot both read the counter and advance it
    is_wide = max(elements(x.type, variant.extents) for x in plan.program.tensors) > LARGEST_FOR_NARROW_INDEXES
    everything = [parts for level in levels for parts in level.launches]

    def launch(parts: tuple[Part, ...], scan: Step | None) -> Launch:
        w = StageWriter(variant, _rings([scan] if scan else unrolled), packer.chunks)
        w.checkpointed = plan.checkpointed
        w.direction = scan.direction if scan else 0
        if variant.repeats:
            _count_steps(w, parts is everything[0], parts is everything[-1])
        _write_parts(w, parts, w.argument("step") if scan else 0)
        min_blocks = 1 if any(part.direction for part in parts) else BLOCKS_PER_SM  # a scan holds weights in registers
        return Launch(*w.finish(is_wide, min_blocks), parts)

    groups = [
        LaunchGroup([launch(x, scan) for x in each], scan.direction if scan else 0, n) for each, scan, n in levels
    ]
    return LaunchPlan(replace(plan, phases=tuple(phases)), groups, max(packer.chunks.values(), default=1))


def _steps_of(level: Level) -> tuple[Step, ...]:
    return (level.scan,) if level.scan else tuple(step for part in level.launches[0] for step in part.steps)


def _rings(scans: Sequence[Step]) -> set[Tensor]:
    """The tensors that the memory planner may put in ring buffers."""
    return {x for step in scans for stage in step.all_stages for x in stage.stored if not is_external(x)}


def _count_steps(w: StageWriter, is_first: bool, is_last: bool) -> None:
    """Counts the steps of training on the device, so that a CUDA graph replays with unchanged arguments.

    No launch may write a counter that its other blocks read, so there are two. The first launch of a step reads counter
    0 and copies it to counter 1. The others read counter 1, and the last sets counter 0 for the next step.
    """
    order = w.argument("order")
    w.training_step = step = w.let(INTEGERS[order + (0 if is_first else 1)])
    if is_first or is_last:
        with w.when(equal(BLOCK, 0) & equal(THREAD, 0)):
            w.assign(INTEGERS[order + (1 if is_first else 0)], step if is_first else step + 1)


def _write_parts(w: StageWriter, parts: Sequence[Part], step: Expr) -> None:
    """Horizontal fusion: each part takes a range of the grid's blocks."""
    start: Expr = 0
    rings = set(w.rings)
    for part in parts:
        end = w.argument("end_block", part)
        w.rings = rings | _rings(part.steps if part.direction else ())
        with w.when(len(parts) == 1 or (BLOCK >= start) & (BLOCK < end)):  # noqa: SIM300
            block = w.let(BLOCK - start)
            if part.per_block:
                write_chain(w, part, block, step)
            else:
                coord = partial(w.coord, type_=part.stages[0].stage.type, step=None if part.units.time else step)
                write_tile(w, part.stages[0], RowRange(w.row_count(part.units), coord, part.units.time), block, None)
        start = end
