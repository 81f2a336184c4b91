"""Packs a plan's steps into few launches, since a launch costs more than a small stage does.

A launch has *parts*, which do not depend on one another, each with blocks of its own (horizontal fusion). A part is one
stage, with a block for each tile, or a *chain*: stages through which each block takes a few rows of its own, and waits
for no other block (vertical fusion).
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import networkx as nx

from nndsl.backends.cuda.codegen.operands import Specialization, elements
from nndsl.backends.cuda.codegen.source import SHARED_BYTES
from nndsl.backends.cuda.kernels.costs import Room, in_turn, spread
from nndsl.backends.cuda.kernels.demand import demand_of
from nndsl.backends.cuda.kernels.tiles import Tiled
from nndsl.passes.layout import divide_up
from nndsl.passes.primitives import PartialSum, Update
from nndsl.schedule.plan import Step, is_computed
from nndsl.tensor.bands import Banded
from nndsl.tensor.contractions import Outer, Product
from nndsl.tensor.leaves import Constant, Input, Variable
from nndsl.tensor.program import Extents, Tensor, Type

MOST_OPERANDS, MOST_OWNED, BYTES_HELD = 300, 32, 512
EXAMPLES, MOMENTS = Type(False, True, 1, 1), Type(True, True, 1, 1)
"""What the blocks of a chain share out: the examples, or each step of each. With no batch, there is one block."""


@dataclass(frozen=True, eq=False)
class Part:
    """A block of a chain owns `owned` of the `units`. In a single stage, which owns none, those are its rows."""

    steps: tuple[Step, ...]
    works: tuple[Tiled, ...]
    cycles: float
    units: Type
    owned: int = 0

    @property
    def direction(self) -> int:
        return self.steps[0].direction

    def blocks(self, extents: Extents) -> int:
        count = elements(self.units, extents)
        return divide_up(count, self.owned) if self.owned else self.works[0].tile.needed(self.works[0].demand, count)


@dataclass(frozen=True)
class Level:
    """The `launches` run in order: once or, for a `scan` that is too large for a chain, at each step."""

    launches: tuple[tuple[Part, ...], ...]
    scan: Step | None = None


@dataclass
class Packer:
    """`chunks` gets the number of each sum by chunks."""

    target: Specialization
    chunks: dict[Tensor, int] = field(default_factory=dict)

    def levels(self, steps: Sequence[Step], in_scan: bool = False) -> list[Level]:
        """Each step goes as early as it can: into the chain of those that feed it, or into the launch after theirs."""
        level_of, loads, joined = dict[Step, int](), Counter[int](), nx.utils.UnionFind()
        alone, linked = dict[Step, Part | Level](), dict[Step, Part | None]()
        for step, needs in _with_needs(steps):
            alone[step] = self._scan(step) if step.direction else self._spread(step, in_scan)
            linked[step] = None if step.direction else self._link(step, alone[step], in_scan)
            links = [x for x in needs if _can_follow(linked[step], linked[x])]
            level = max((level_of[x] + (x not in links) for x in needs), default=0)
            while loads[level] and loads[level] + _operands(step) > MOST_OPERANDS:
                level += 1
            level_of[step], loads[level] = level, loads[level] + _operands(step)
            joined.union(step, *(x for x in links if level_of[x] == level))
        found: dict[int, dict[Step, list[Step]]] = defaultdict(lambda: defaultdict(list))
        for step in steps:
            found[level_of[step]][joined[step]].append(step)
        levels = []
        for _, groups in sorted(found.items(), key=lambda entry: entry[0]):
            made = [_chained([linked[x] for x in group]) if group[1:] else alone[group[0]] for group in groups.values()]
            parts = sorted((part for part in made if isinstance(part, Part)), key=lambda part: -part.cycles)
            levels += [Level((tuple(parts),))] * bool(parts) + [x for x in made if isinstance(x, Level)]
        return levels

    def _spread(self, step: Step, in_scan: bool) -> Part:
        (stage,), target = step.stages, self.target
        first, rows = stage.tensors[0], stage.type._replace(time=stage.type.time and not in_scan, channels=1)
        by_library = tuple(x for x in stage.sums if not (in_scan and stage.type.time) and _suits_library(x, target))
        demand, by_chunk = demand_of(stage, target, by_library, self.chunks), isinstance(first.primitive, PartialSum)
        room = Room(target.item, SHARED_BYTES // target.item)
        cycles, tile = spread(demand, elements(rows, target.extents), by_chunk, target.geometry, room)
        if by_chunk:
            self.chunks[first] = tile.chunks
        return Part((step,), (Tiled(stage, demand, tile, by_library),), cycles, rows)

    def _link(self, step: Step, alone: Part | Level, in_scan: bool) -> Part | None:
        """The stage as a chain, unless that would lose more than a launch costs."""
        assert isinstance(alone, Part)
        first, units = step.stages[0].tensors[0], alone.units.sized(1)
        is_apart = isinstance(first.primitive, PartialSum) or (isinstance(first.primitive, Banded) and not in_scan)
        if is_apart or alone.works[0].by_library:
            return None
        chain = self._in_turn(step, units, 0)
        return chain if chain.cycles <= alone.cycles + self.target.geometry.launch_cycles else None

    def _scan(self, step: Step) -> Part | Level:
        chain = self._in_turn(step, EXAMPLES, BYTES_HELD // self.target.item)
        launches = tuple(level.launches[0] for level in self.levels(stage_by_stage(step), in_scan=True))
        each_step = sum(parts[0].cycles + self.target.geometry.launch_cycles for parts in launches)
        if chain.cycles > each_step or _operands(step) > MOST_OPERANDS:
            return Level(launches, step)
        return replace(chain, cycles=chain.cycles * self.target.extents.steps)

    def _in_turn(self, step: Step, units: Type, registers: int) -> Part:
        target, works, total = self.target, [], 0.0
        count = elements(units, target.extents)
        owned = min(MOST_OWNED, divide_up(count, target.geometry.processors))
        for stage in step.stages:
            demand, room = demand_of(stage, target, (), self.chunks), SHARED_BYTES // target.item // 2
            rows, blocks = owned * stage.type.positions, divide_up(count, owned)
            cycles, tile = in_turn(demand, rows, blocks, target.geometry, Room(target.item, room, registers))
            registers, total = registers - tile.holds * tile.held(demand), total + cycles
            works.append(Tiled(stage, demand, tile))
        return Part((step,), tuple(works), total, units, owned)


def stage_by_stage(step: Step) -> list[Step]:
    return [Step((stage,)) for stage in step.stages] if step.direction else [step]


def _with_needs(steps: Sequence[Step]) -> Iterator[tuple[Step, list[Step]]]:
    """It needs the earlier steps that make what it reads, or read a variable that it writes over."""
    makers, readers = dict[Tensor, Step](), defaultdict[str, list[Step]](list)
    for step in steps:
        reads = [view.base for stage in step.stages for view in stage.reads]
        stored = [tensor for stage in step.stages for tensor in stage.stored]
        needs = [makers[x] for x in reads if x in makers]
        yield step, needs + [y for x in stored if isinstance(x.primitive, Update) for y in readers[x.primitive.name]]
        makers |= dict.fromkeys(stored, step)
        for x in reads:
            if isinstance(x.primitive, Variable):
                readers[x.primitive.name].append(step)


def _can_follow(later: Part | None, earlier: Part | None) -> bool:
    """Within a chain of moments, a block has no other step's values."""
    if not (later and earlier and later.units == earlier.units):
        return False
    (stage,), (source,) = later.steps[0].stages, earlier.steps[0].stages
    return later.units != MOMENTS or not any(view.delay and view.base in source.stored for view in stage.reads)


def _chained(links: Sequence[Part | None]) -> Part:
    parts = list(filter(None, links))
    steps, works = tuple(part.steps[0] for part in parts), tuple(part.works[0] for part in parts)
    return replace(parts[0], steps=steps, works=works, cycles=sum(part.cycles for part in parts))


def _operands(step: Step) -> int:
    return sum(len(stage.reads + stage.stored) for stage in step.stages)


def _suits_library(tensor: Tensor, target: Specialization) -> bool:
    """A large product whose operands lie in memory as plain matrices."""

    def is_plain(x: Tensor) -> bool:
        is_stored = is_computed(x) or isinstance(x.primitive, Variable | Constant)
        return is_stored or (isinstance(x.primitive, Input) and not x.type.time)

    if not (target.has_cublas and type(tensor.primitive) in (Product, Outer) and all(map(is_plain, tensor.operands))):
        return False
    x, large = tensor.operands[0].type, target.geometry.large
    sides = elements(x, target.extents) // x.channels, x.channels, tensor.type.channels
    # With a short side, the extra pass through memory that our own epilogue saves is most of the time.
    return math.prod(sides) >= large and (2 * min(sides)) ** 3 >= large
