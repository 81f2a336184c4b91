"""Turns a plan into launches: one for each stage, or one for all steps of a recurrence. It needs no device."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from nndsl.backends.cuda import bands, functions, sums, tiles
from nndsl.backends.cuda.operands import Point, Writer, axes_of, is_external
from nndsl.backends.cuda.source import Geometry, Kernel, Parameter, times
from nndsl.schedule.equations import equation_lines, grouped_sums
from nndsl.schedule.fusion import make_plan
from nndsl.schedule.layout import divide_up
from nndsl.schedule.legal import PerChunk, legalised
from nndsl.schedule.plan import Plan, Stage, Step, is_computed, operation, stands_alone
from nndsl.tensor.bands import Pairing, Recall
from nndsl.tensor.contractions import Distances, Outer, Product, SparseProduct
from nndsl.tensor.leaves import Constant, Input, Variable
from nndsl.tensor.program import Extents, Program, Tensor

MOST_PERSISTENT_STAGES, MOST_PERSISTENT_PARAMETERS = 32, 500


@dataclass(frozen=True, eq=False)
class Launch:
    """`blocks` is how many have work, for these extents and chunks. cuBLAS makes `by_library` just before."""

    kernel: Kernel
    parameters: tuple[Parameter, ...]
    blocks: Callable[[Extents, int], int]
    by_library: tuple[Tensor, ...] = ()


@dataclass(frozen=True)
class Round:
    """Launches that run once or, if `direction` is 1 or -1, at each step of time."""

    launches: tuple[Launch, ...]
    direction: int = 0


@dataclass(frozen=True)
class Code:
    """In training, `feed` picks a run's inputs out of the data before the rounds, and `collect` keeps its outputs."""

    plan: Plan
    rounds: tuple[Round, ...]
    feed: tuple[Launch, ...]
    collect: tuple[Launch, ...]

    @property
    def launches(self) -> list[Launch]:
        return [*self.feed, *(launch for each in self.rounds for launch in each.launches), *self.collect]

    @property
    def kernels(self) -> list[Kernel]:
        return list(dict.fromkeys(launch.kernel for launch in self.launches))


def generate(program: Program, geometry: Geometry, dtype: str, streaming: bool = False, cublas: bool = False) -> Code:
    plan = make_plan(legalised(program), streaming, few_rows=True)
    writer = partial(Writer, geometry, dtype, streaming=streaming)
    inputs, outputs = list(plan.program.inputs.values()), [output.tensor for output in plan.program.outputs.values()]
    feed, collect = (
        (_moves(writer(), tensors),) if tensors and program.updates else () for tensors in (inputs, outputs)
    )
    return Code(plan, tuple(_round(step, writer, cublas) for step in plan.steps), feed, collect)


def owned_examples(batch: int, geometry: Geometry) -> int:
    return divide_up(batch, geometry.resident)


def _round(step: Step, writer: Callable[..., Writer], cublas: bool) -> Round:
    if not step.direction:
        return Round(tuple(_launch(writer(), stage, None, cublas) for stage in step.stages))
    rings = [tensor for stage in step.stages for tensor in stage.stored if not is_external(tensor)]
    w = writer(rings)
    if len(step.stages) <= MOST_PERSISTENT_STAGES and sum(_multiplications(step)) <= w.geometry.persistent:
        launch = _persistent(w, step)
        if len(launch.parameters) <= MOST_PERSISTENT_PARAMETERS:
            return Round((launch,))
    writers = ((writer(rings), stage) for stage in step.stages)
    return Round(tuple(_launch(w, stage, w.parameter("step"), False) for w, stage in writers), step.direction)


def _multiplications(step: Step) -> Iterator[int]:
    for tensor in (tensor for stage in step.stages for tensor in (stage.sums or stage.stored[:1])):
        is_product = isinstance(tensor.primitive, Product | SparseProduct)
        yield tensor.type.size * (tensor.operands[1].type.positions if is_product else 1)


def _persistent(w: Writer, step: Step) -> Launch:
    """A block takes its own examples through every step, so blocks never wait for one another."""
    owned, geometry = w.parameter("owned"), w.geometry
    first = w.let(f"cuda.blockIdx.x * {owned}")
    end = w.let(f"min({first} + {owned}, {w.batch})")
    with w.loop(w.steps) as count:
        t = count if step.direction > 0 else w.let(f"{w.steps} - 1 - {count}")
        for stage in step.stages:
            size = w.let(times(w.positions(stage.type), _columns(w, stage)))
            with w.loop(times(end, size), f"{times(first, size)} + {w.thread}", geometry.threads) as number:
                _finish(w, stage, _point(w, stage, number, t), {})
            w.meet()
    return Launch(*w.finished(), lambda extents, _: divide_up(extents.batch, owned_examples(extents.batch, geometry)))


def _launch(w: Writer, stage: Stage, step: str | None, cublas: bool) -> Launch:
    first, geometry = stage.tensors[0], w.geometry
    type_, by_chunk = stage.type._replace(time=stage.type.time and not step), isinstance(first.primitive, PerChunk)
    by_library = tuple(x for x in stage.sums if cublas and _suits_library(x, geometry))
    groups = [[x for x in group if x not in by_library] for group in grouped_sums(stage)]
    groups = [group for group in groups if group and type(operation(group[0])) in (Product, Distances, Outer)]

    def finish(at: Point, known: Mapping[Tensor, str]) -> None:
        row = at.flat[1] if at.flat else at.p
        place = f"{times(row, w.channels(type_))} + {at.c}"
        _finish(w, stage, at, {**known, **{x: w.let(f"f[{w.parameter('scratch', x)} + {place}]") for x in by_library}})

    if groups:
        tiles.tiled(w, groups, step, finish)
        reach = tiles.reach_of([x for group in groups for x in group], geometry, bool(step))
    else:
        count = times(w.rows(type_), _columns(w, stage), w.parameter("chunks") if by_chunk else 1)
        with w.across_grid(count) as number:
            finish(_point(w, stage, number, step), {})

    def blocks(extents: Extents, chunks: int) -> int:
        steps, batch, positions, channels = extents.of(type_)
        rows, copies = steps * batch * positions, chunks if by_chunk else 1
        if groups:
            return copies * divide_up(rows, reach[0] * geometry.side) * divide_up(channels, reach[1] * geometry.side)
        return divide_up(copies * rows * channels // bands.channels_per_thread(first), geometry.threads)

    return Launch(*w.finished(), blocks, by_library)


def _suits_library(tensor: Tensor, geometry: Geometry) -> bool:
    """A large product whose operands lie in memory as plain matrices."""

    def is_plain(x: Tensor) -> bool:
        is_stored = is_computed(x) or isinstance(x.primitive, Variable | Constant)
        return is_stored or (isinstance(x.primitive, Input) and not x.type.time)

    is_large = tensor.operands[0].type.channels * tensor.type.channels >= geometry.large
    return type(tensor.primitive) in (Product, Outer) and is_large and all(map(is_plain, tensor.operands))


def _columns(w: Writer, stage: Stage) -> str:
    return w.size("channels", stage.type.channels // bands.channels_per_thread(stage.tensors[0]))


def _point(w: Writer, stage: Stage, number: str, step: str | None) -> Point:
    row, column = w.divided(number, _columns(w, stage))
    return w.point(row, axes_of(stage.tensors[0]), step)._replace(c=column)


def _finish(w: Writer, stage: Stage, at: Point, known: Mapping[Tensor, str]) -> None:
    """All of a stage at one point: the sums that are not yet `known`, the equations on them, and the stores."""
    first = stage.tensors[0]
    if isinstance(first.primitive, Pairing):
        return bands.pairing(w, first, first.primitive, at)
    if isinstance(first.primitive, Recall):
        return bands.recall(w, first, first.primitive, at)
    if stands_alone(first):
        return w.store(first, at, sums.value_of(w, first, at))
    found = [
        value
        for group in grouped_sums(stage)
        for value in ([known[x] for x in group] if group[0] in known else sums.values_of(w, group, at))
    ]
    lines, arguments = equation_lines(stage, lambda _: "read")
    tensors, values = (tensor for _, tensor in arguments), list[str]()
    for kind, *details in lines:
        if kind == "store":
            w.store(next(tensors), at, values[details[0]])
            values.append("")
        elif kind in ("sum", "read"):
            values.append(found[details[0]] if kind == "sum" else w.read(next(tensors), at))
        else:
            values.append(functions.apply(w, kind, *(values[operand] for operand in details)))
    return None


def _moves(w: Writer, tensors: Sequence[Tensor]) -> Launch:
    run, threads = w.parameter("run"), w.geometry.threads
    for tensor in tensors:
        one, whole, type_ = w.parameter("address", tensor), w.parameter("whole", tensor), tensor.type
        size = w.let(times(w.steps if type_.time else 1, w.parameter("size", (tensor, type_.size))))
        count = w.let(times(size, w.batch if type_.batch else 1))
        with w.across_grid(count) as number:
            place = f"{run} * {count} + {number}"
            if isinstance(tensor.primitive, Input) and type_.batch:
                example, offset = w.divided(number, size)
                place = f"n[{w.parameter('order')} + {run} * {w.batch} + {example}] * {size} + {offset}"
            sides = f"f[{one} + {number}]", f"f[{whole} + {place}]"
            w.line(" = ".join(sides if isinstance(tensor.primitive, Input) else sides[::-1]))

    def blocks(extents: Extents, chunks: int) -> int:
        return divide_up(max(elements(tensor, extents) for tensor in tensors), threads)

    return Launch(*w.finished(), blocks)


def elements(tensor: Tensor, extents: Extents) -> int:
    steps, batch, positions, channels = extents.of(tensor.type)
    return steps * batch * positions * channels
