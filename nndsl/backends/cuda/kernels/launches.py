"""Turns a plan into launches, for calls up to a size. It needs no device."""

from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import dataclass

from nndsl.backends.cuda.codegen.operands import Rows, Specialization, Writer, elements, is_external
from nndsl.backends.cuda.codegen.source import CudaKernel, Parameter
from nndsl.backends.cuda.kernels.chains import write_chain
from nndsl.backends.cuda.kernels.packing import Level, Packer, Part, stage_by_stage
from nndsl.backends.cuda.kernels.tiles import write_tile
from nndsl.schedule.fusion import make_plan
from nndsl.schedule.plan import Phase, Plan, Step
from nndsl.tensor.leaves import Extent
from nndsl.tensor.program import Extents, Program, Tensor

LARGEST_FOR_NARROW_INDEXES = 2**30


@dataclass(frozen=True, eq=False)
class Launch:
    kernel: CudaKernel
    parameters: tuple[Parameter, ...]
    parts: tuple[Part, ...]

    @property
    def by_library(self) -> list[Tensor]:
        """cuBLAS makes these just before."""
        return [tensor for part in self.parts for work in part.works for tensor in work.by_library]


@dataclass(frozen=True)
class LaunchGroup:
    """Launches that run once or, if `direction` is 1 or -1, at each step of time."""

    launches: tuple[Launch, ...]
    direction: int = 0


@dataclass(frozen=True)
class Code:
    """What runs at once is one phase of the `plan`. No sum has more than so many `chunks`."""

    plan: Plan
    rounds: tuple[LaunchGroup, ...]
    chunks: int

    @property
    def launches(self) -> list[Launch]:
        return [launch for each in self.rounds for launch in each.launches]

    @property
    def kernels(self) -> list[CudaKernel]:
        return list(dict.fromkeys(launch.kernel for launch in self.launches))


def plan_of(program: Program, streaming: bool = False) -> Plan:
    """For a program after the passes."""
    return make_plan(program, streaming, few_rows=True)


def size_class(plan: Plan, extents: Extents) -> Extents:
    """The calls of one class share their kernels."""
    has_time = any(x.type.time or x.primitive == Extent("time") for x in plan.program.tensors)
    return Extents(*(1 << (max(size, 1) - 1).bit_length() for size in (extents.steps * has_time, extents.batch)))


def generate(plan: Plan, target: Specialization) -> Code:
    packer, steps, is_one_step = Packer(target), list(plan.steps), target.extents.steps == 1
    scans = [step for step in steps if step.direction] if is_one_step else []
    levels = packer.levels([x for step in steps for x in stage_by_stage(step)] if scans else steps, is_one_step)
    phases = [Phase(tuple(steps), False)] if scans else [Phase(_steps_of(level), False) for level in levels]
    if target.repeats and sum(len(level.launches) for level in levels) == 1:
        levels.append(Level(((),)))  # a launch cannot both read the count of steps and move it on
    is_wide = max(elements(x.type, target.extents) for x in plan.program.tensors) > LARGEST_FOR_NARROW_INDEXES
    everything, rounds = [parts for level in levels for parts in level.launches], []
    for level in levels:
        launches = []
        for parts in level.launches:
            w = Writer(target, _rings([level.scan] if level.scan else scans), packer.chunks)
            if target.repeats:
                _count_steps(w, parts is everything[0], parts is everything[-1])
            _write_parts(w, parts, w.parameter("step") if level.scan else "0")
            resident = 1 if any(part.direction for part in parts) else 2
            launches.append(Launch(*w.finished(is_wide, resident), parts))
        rounds.append(LaunchGroup(tuple(launches), level.scan.direction if level.scan else 0))
    return Code(
        Plan(plan.program, tuple(phases), plan.streaming), tuple(rounds), max(packer.chunks.values(), default=1)
    )


def _steps_of(level: Level) -> tuple[Step, ...]:
    return (level.scan,) if level.scan else tuple(step for part in level.launches[0] for step in part.steps)


def _rings(scans: Sequence[Step]) -> Collection[Tensor]:
    return [x for step in scans for stage in step.stages for x in stage.stored if not is_external(x)]


def _count_steps(w: Writer, is_first: bool, is_last: bool) -> None:
    """On the device, so that a graph replays as it is. The first launch copies the count for all the others."""
    order = w.parameter("order")
    w.run = w.let(f"n[{order} + {int(not is_first)}]")
    if is_first or is_last:
        with w.when("(block == 0) & (thread == 0)"):
            w.line(f"n[{order} + 1] = {w.run}" if is_first else f"n[{order}] = {w.run} + 1")


def _write_parts(w: Writer, parts: Sequence[Part], step: str) -> None:
    start, rings = "0", set(w.rings)
    for part in parts:
        end, w.rings = w.parameter("blocks", part), rings.union(_rings(part.steps) if part.direction else ())
        with w.when(f"(block >= {start}) & (block < {end})") if parts[1:] else nullcontext():
            block = "block" if start == "0" else w.let(f"block - {start}")
            if part.owned:
                write_chain(w, part, block, step)
            else:
                write_tile(w, part.works[0], _all_rows(w, part, step), block)
        start = end


def _all_rows(w: Writer, part: Part, step: str) -> Rows:
    type_, all_steps = part.works[0].stage.type, part.units.time
    return Rows(w.rows(part.units), lambda row: w.point(row, type_, None if all_steps else step), all_steps)
