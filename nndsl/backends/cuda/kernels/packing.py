"""Kernel fusion: packs a plan's steps into few launches, since a launch costs more than a small stage does.

A launch has *parts*, which do not depend on one another, each with thread blocks of its own (horizontal fusion). A part
is one stage, with a block for each tile, or a *chain*: stages through which each block takes a few rows of its own, and
waits for no other block (vertical fusion). A scan is one chain if that is cheaper than launches at each step.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import networkx as nx

from nndsl.backends.cuda.codegen.addressing import Variant, elements
from nndsl.backends.cuda.codegen.writer import SHARED_BYTES
from nndsl.backends.cuda.kernels.costs import TileLimits, chain_tile, grid_tile
from nndsl.backends.cuda.kernels.shapes import shape_of
from nndsl.backends.cuda.kernels.tiles import TiledStage
from nndsl.passes.layout import divide_up
from nndsl.passes.primitives import PartialSum, Update
from nndsl.schedule.fusion import grouped
from nndsl.schedule.plan import Step, is_computed
from nndsl.tensor.bands import TimeBanded
from nndsl.tensor.contractions import Outer, Product
from nndsl.tensor.leaves import Constant, Input, Variable
from nndsl.tensor.program import Extents, Tensor, Type

MOST_OPERANDS = 300  # of one launch: each takes 8 bytes of the 4 KiB that a kernel's parameters may have
MOST_PER_BLOCK = 32  # units of a chain, whose rows the block caches in shared memory
HELD_WEIGHT_BYTES = 512  # of a thread's registers in a scan: half of what it has with one block on an SM
EXAMPLES = Type(False, True, 1, 1)


@dataclass(frozen=True, eq=False)
class Part:
    """A chain, or a lone stage. Its blocks share out `units`: a lone stage's rows, or a chain's examples.

    Outside a scan, each step of an example is a unit of its own. A chain with no batch has one unit.
    """

    steps: tuple[Step, ...]
    stages: tuple[TiledStage, ...]
    cycles: float
    units: Type
    per_block: int = 0  # units, in a chain only
    replay: tuple[TiledStage, ...] = ()  # of a scan

    @property
    def direction(self) -> int:
        return self.steps[0].direction

    def blocks(self, extents: Extents) -> int:
        count = elements(self.units, extents)
        _, shape, tile, _ = self.stages[0]
        return divide_up(count, self.per_block) if self.per_block else tile.needed(shape, count)


class Level(NamedTuple):
    """One launch or, for a `scan` that is no chain, the launches of each step."""

    launches: tuple[tuple[Part, ...], ...]
    scan: Step | None = None
    replayed: int = 0  # as in `LaunchGroup`


@dataclass
class Packer:
    variant: Variant
    chunks: dict[Tensor, int] = field(default_factory=dict)  # the split-K factor chosen for each partial sum

    def levels(self, steps: Sequence[Step], in_scan: bool = False) -> list[Level]:
        """ASAP list scheduling: a step joins the chain of those that feed it, or else the launch after theirs."""
        level_of: dict[Step, int] = {}
        operands = Counter[int]()
        alone: dict[Step, Part | Level] = {}
        links: dict[Step, Part] = {}  # the steps that may be in a chain, as they would be there
        chains = nx.utils.UnionFind()
        for step, needs in _with_dependencies(steps):
            if step.direction:
                alone[step] = self._scan(step)
            else:
                alone[step] = lone = self._lone_stage(step, in_scan)
                if link := self._link(lone, in_scan):
                    links[step] = link
            chainable = [x for x in needs if step in links and x in links and _can_follow(links[step], links[x])]
            level = max((level_of[x] + (x not in chainable) for x in needs), default=0)
            while operands[level] and operands[level] + _operands(step) > MOST_OPERANDS:
                level += 1
            level_of[step] = level
            operands[level] += _operands(step)
            chains.union(step, *(x for x in chainable if level_of[x] == level))
        levels = []
        for _, members in sorted(grouped(steps, level_of.__getitem__).items()):
            groups = grouped(members, chains.__getitem__).values()
            made = [_chained([links[x] for x in group]) if len(group) > 1 else alone[group[0]] for group in groups]
            # The slowest part gets the first blocks, which start first.
            if parts := sorted((x for x in made if isinstance(x, Part)), key=lambda part: -part.cycles):
                levels.append(Level((tuple(parts),)))
            levels += [x for x in made if isinstance(x, Level)]
        return levels

    def _lone_stage(self, step: Step, in_scan: bool) -> Part:
        variant = self.variant
        (stage,) = step.stages
        rows = stage.type._replace(time=stage.type.time and not in_scan, channels=1)
        by_cublas = tuple(x for x in stage.sums if not (in_scan and stage.type.time) and _suits_cublas(x, variant))
        shape = shape_of(stage, variant, by_cublas, self.chunks)
        may_split = isinstance(stage.tensors[0].primitive, PartialSum)
        limits = TileLimits(variant.itemsize, SHARED_BYTES // variant.itemsize)
        cycles, tile = grid_tile(shape, elements(rows, variant.extents), may_split, variant.device, limits)
        if may_split:
            self.chunks[stage.tensors[0]] = tile.chunks
        return Part((step,), (TiledStage(stage, shape, tile, by_cublas),), cycles, rows)

    def _link(self, lone: Part, in_scan: bool) -> Part | None:
        """The stage as a link of a chain, unless it needs other blocks' rows or would lose more than a launch costs."""
        (tiled,) = lone.stages
        primitive = tiled.stage.tensors[0].primitive
        if isinstance(primitive, PartialSum) or (isinstance(primitive, TimeBanded) and not in_scan) or tiled.by_cublas:
            return None
        chain = self._chain(lone.steps[0], lone.units.sized(1), 0)
        return chain if chain.cycles <= lone.cycles + self.variant.device.launch_cycles else None

    def _scan(self, step: Step) -> Part | Level:
        chain = self._chain(step, EXAMPLES, HELD_WEIGHT_BYTES // self.variant.itemsize)
        launches = tuple(level.launches[0] for level in self.levels(stage_by_stage(step), in_scan=True))
        with_launches = sum(parts[0].cycles + self.variant.device.launch_cycles for parts in launches)
        if chain.cycles > with_launches or _operands(step) > MOST_OPERANDS:
            replay = [level.launches[0] for level in self.levels([Step((x,)) for x in step.replay], in_scan=True)]
            return Level((*replay, *launches), step, len(replay))
        replayed = self._chain(Step(step.replay), EXAMPLES, 0).stages
        return replace(chain, cycles=chain.cycles * self.variant.extents.steps, replay=replayed)

    def _chain(self, step: Step, units: Type, registers: int) -> Part:
        """Spreads the units over all SMs. The tiles get half of shared memory, and the cached rows the rest."""
        variant = self.variant
        count = elements(units, variant.extents)
        per_block = min(MOST_PER_BLOCK, divide_up(count, variant.device.sms))
        blocks = divide_up(count, per_block)
        stages = []
        total = 0.0
        for stage in step.stages:
            shape = shape_of(stage, variant, (), self.chunks)
            limits = TileLimits(variant.itemsize, SHARED_BYTES // variant.itemsize // 2, registers)
            cycles, tile = chain_tile(shape, per_block * stage.type.positions, blocks, variant.device, limits)
            registers -= tile.weights_per_thread(shape) if tile.holds_weights else 0
            total += cycles
            stages.append(TiledStage(stage, shape, tile))
        return Part((step,), tuple(stages), total, units, per_block)


def stage_by_stage(step: Step) -> list[Step]:
    return [Step((stage,)) for stage in step.stages] if step.direction else [step]


def _with_dependencies(steps: Sequence[Step]) -> Iterator[tuple[Step, list[Step]]]:
    """Each step, with the earlier ones that make what it reads, or that read a variable which it writes over."""
    producers: dict[Tensor, Step] = {}
    readers: dict[str, list[Step]] = defaultdict(list)
    for step in steps:
        reads = [view.base for stage in step.all_stages for view in stage.reads]
        stored = [tensor for stage in step.stages for tensor in stage.stored]
        needs = [producers[x] for x in reads if x in producers]
        yield step, needs + [y for x in stored if isinstance(x.primitive, Update) for y in readers[x.primitive.name]]
        producers |= dict.fromkeys(stored, step)
        for x in reads:
            if isinstance(x.primitive, Variable):
                readers[x.primitive.name].append(step)


def _can_follow(later: Part, earlier: Part) -> bool:
    """Where the blocks share out steps, a delayed value may be another block's."""
    is_delayed = any(x.delay and x.base in earlier.stages[0].stage.stored for x in later.stages[0].stage.reads)
    return later.units == earlier.units and not (later.units.time and is_delayed)


def _chained(links: Sequence[Part]) -> Part:
    steps = tuple(link.steps[0] for link in links)
    stages = tuple(link.stages[0] for link in links)
    return replace(links[0], steps=steps, stages=stages, cycles=sum(link.cycles for link in links))


def _operands(step: Step) -> int:
    return sum(len(stage.reads + stage.stored) for stage in step.all_stages)


def _suits_cublas(tensor: Tensor, variant: Variant) -> bool:
    """Whether it is a large GEMM whose operands lie in memory as plain matrices."""

    def is_plain(x: Tensor) -> bool:
        is_stored = is_computed(x) or isinstance(x.primitive, Variable | Constant)
        return is_stored or (isinstance(x.primitive, Input) and not x.type.time)

    if not (variant.has_cublas and type(tensor.primitive) in (Product, Outer) and all(map(is_plain, tensor.operands))):
        return False
    x = tensor.operands[0].type
    sides = elements(x, variant.extents) // x.channels, x.channels, tensor.type.channels
    threshold = variant.device.cublas_threshold
    # With a short side, the pass through memory that a fused epilogue saves is most of the time.
    return math.prod(sides) >= threshold and (2 * min(sides)) ** 3 >= threshold
