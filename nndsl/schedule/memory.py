"""Memory planning: gives each stored tensor a place by its live range, for one batch size and length.

All numbers count elements.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from nndsl.passes.event_primitives import EventUpdate, ListEvents, has_events
from nndsl.passes.layout import Layout
from nndsl.passes.primitives import CopyOut, PartialSum, Restore, StoreOut, Update
from nndsl.schedule.costs import Chunks
from nndsl.schedule.nests import can_overwrite
from nndsl.schedule.plan import Plan, Stage, is_elementwise
from nndsl.schedule.stream_scans import steps_ahead
from nndsl.tensor.bands import Recall, TimeBanded, far_operands
from nndsl.tensor.program import Extents, Tensor
from nndsl.tensor.reductions import Final
from nndsl.tensor.views import View, view_of

StorageClass = Literal["local", "shared", "state"]
"""One thread's chunk of rows; all rows, from phase to phase; or all rows, from call to call of a stream."""


class Allocation(NamedTuple):
    storage: StorageClass
    offset: int
    layout: Layout
    time: int  # the stride of a step, which is the outermost axis
    example: int  # the stride of an example
    chunk: int  # the stride of a chunk of rows
    ring: int | None  # the steps that a ring buffer keeps, a power of two; attention's KV cache is one
    size: int
    checkpointed: int = 0  # the direction of the scan that makes it, if it keeps a segment and checkpoints alone


def segment_length(steps: int) -> int:
    """From one checkpoint to the next: a power of two near the root of the steps, which takes the least memory."""
    return 1 << max(1, steps.bit_length() // 2)


@dataclass(frozen=True)
class MemoryPlan:
    allocations: Mapping[Tensor, Allocation]
    sizes: Mapping[StorageClass, int]


@dataclass
class _LiveRange:
    """From the phase and step that make a tensor to those that last read it."""

    first: tuple[int, int]
    last: tuple[int, int]
    direction: int
    needs_history: bool = False
    delay: int = 0
    in_place: bool = False  # each step may write over the one before


def allocate(
    plan: Plan, extents: Extents, chunks: Chunks, layouts: Callable[[Tensor], Layout], capacity: int
) -> MemoryPlan:
    """Linear-scan allocation: memory that is no longer read is used again by a later tensor of the same size.

    A stream has room for the last `capacity` steps at most: a power of two.
    """
    allocations: dict[Tensor, Allocation] = {}
    sizes: dict[StorageClass, int] = {"local": 0, "shared": 0, "state": 0}
    taken: dict[tuple[StorageClass, int], list[tuple[tuple[int, int], int]]] = defaultdict(list)
    lives = _live_ranges(plan)
    states = {x for x in lives if plan.streaming and lives[x].delay}
    # Ring buffers come first, in the program's order, so that all plans of a stream lay its state out alike.
    for tensor in dict.fromkeys([*sorted(states, key=lambda x: x.number), *lives]):
        life = lives[tensor]
        ring = 1 << life.delay.bit_length() if life.direction and (tensor in states or not life.needs_history) else None
        if ring == 2 and life.in_place:
            ring = 1
        if ring and plan.streaming:
            ring = min(ring, capacity)
        elif ring and ring >= extents.steps:
            ring = None
        is_local = plan.phases[life.first[0]].by_rows and life.first[0] == life.last[0]
        storage: StorageClass = "state" if tensor in states else "local" if is_local else "shared"
        shape = layouts(tensor)
        example = shape.size if tensor.type.batch else 0
        if isinstance(tensor.primitive, PartialSum):
            time = 0
            chunk = shape.size
            size = shape.size * chunks.number
        else:
            one_step = example * (chunks.rows if storage == "local" else extents.batch) or shape.size
            time = one_step if tensor.type.time else 0
            chunk = 0 if storage == "local" else example * chunks.rows
            segment = segment_length(extents.steps)
            kept = segment + extents.steps // segment if tensor in plan.checkpointed else ring or extents.steps
            size = one_step * (kept if tensor.type.time else 1)
        # Chunks pass through a phase at their own pace, so shared memory is held for whole phases.
        first, last = (life.first, life.last) if storage == "local" else ((life.first[0], 0), (life.last[0], 0))
        holders = taken[storage, size]
        if holders and holders[0][0] < first and storage != "state":
            offset = heapq.heappop(holders)[1]
        else:
            offset = sizes[storage]
            sizes[storage] += size
        heapq.heappush(holders, (last, offset))
        allocations[tensor] = Allocation(
            storage, offset, shape, time, example, chunk, ring, size, plan.checkpointed.get(tensor, 0)
        )
    return MemoryPlan(allocations, sizes)


def full_capacity(plan: Plan) -> int:
    """The capacity with which a stream can go on for ever."""
    return 1 << max((life.delay for life in _live_ranges(plan).values()), default=0).bit_length()


def _live_ranges(plan: Plan) -> dict[Tensor, _LiveRange]:
    steps = [((p, s), step) for p, phase in enumerate(plan.phases) for s, step in enumerate(phase.steps)]
    lives = {
        tensor: _LiveRange(moment, moment, step.direction)
        for moment, step in steps
        for stage in step.all_stages
        for tensor in stage.stored
        if not isinstance(tensor.primitive, CopyOut | StoreOut | Update | Restore)
    }
    readers_of_past = defaultdict(set)
    for moment, step in steps:
        for stage, view in ((each, read) for each in step.all_stages for read in each.reads):
            if life := lives.get(view.base):
                life.last = moment
                readers_of_past[view.base].update([stage] if view.delay else [])
                life.delay = max(life.delay, abs(view.delay))
                life.needs_history |= moment != life.first and not (life.direction > 0 and _takes_final(stage, view))
    is_event_driven = has_events(plan.program)  # then a step is bound by the traffic of its populations' states
    for step, number, stage in ((x, *each) for x in plan.steps for each in enumerate(x.all_stages)):
        for tensor in stage.stored:
            if tensor in lives and readers_of_past[tensor] <= {*step.all_stages[: number + 1]}:
                lives[tensor].in_place = (
                    can_overwrite(stage, tensor) if stage.nest else is_event_driven and _reads_in_place(stage, tensor)
                )
    for tensor in lives:
        if isinstance(primitive := tensor.primitive, TimeBanded):
            lives[tensor].needs_history |= isinstance(primitive, Recall) and primitive.transposed
            for operand in filter(lives.__contains__, far_operands(tensor)):
                life = lives[operand]
                life.delay = max(life.delay, max(primitive.band) + steps_ahead(operand))
                life.in_place = False
    return lives


def _reads_in_place(stage: Stage, state: Tensor) -> bool:
    """Whether the stage reads each value of a state's past only to work out that same place.

    A list is never in place: a thread makes its own segments while others still read all those of the step before.
    """
    if isinstance(state.primitive, ListEvents):
        return False
    readers = (x for x in stage.tensors if any(view_of(operand).base is state for operand in x.operands))
    return all(is_elementwise(x) or isinstance(x.primitive, EventUpdate) for x in readers)


def _takes_final(stage: Stage, view: View) -> bool:
    readers = (x for x in stage.tensors if any(view_of(operand) == view for operand in x.operands))
    return all(isinstance(reader.primitive, Final) for reader in readers)
