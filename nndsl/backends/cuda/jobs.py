"""A program's launches for one batch size and length.

All their parameters lie in one array on the host, each once, and a launch is a list of pointers into it. So one store
moves the clock, or one of the caller's arrays, for every kernel.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nndsl.backends.cuda.device import Device, Work
from nndsl.backends.cuda.kernels import Code, Launch, elements, owned_examples
from nndsl.backends.cuda.source import Parameter
from nndsl.backends.cuda.variables import ALIGNMENT
from nndsl.schedule.costs import Chunks
from nndsl.schedule.layout import divide_up, external, round_up
from nndsl.schedule.legal import PerChunk, Update
from nndsl.schedule.memory import allocate
from nndsl.tensor.contractions import Outer
from nndsl.tensor.leaves import Variable
from nndsl.tensor.program import Extents, Tensor

MOST_CHUNKS = 64
WORKSPACE, STATE = "workspace", "state"
ANCHOR, CLOCK, STEP, RUN, ORDER = None, Parameter("clock"), Parameter("step"), Parameter("run"), Parameter("order")
Multiply = Callable[[bool, int, int, int, int, int, int], None]
"""Whether the left matrix is transposed; the rows, columns and depth; the addresses of left, right and result."""


@dataclass(frozen=True)
class Setting:
    """`fixed` has the address of each table and constant, and `variables` that of each variable."""

    code: Code
    device: Device
    dtype: np.dtype[Any]
    variables: Mapping[str, int]
    fixed: Mapping[Parameter, int]
    multiply: Multiply | None


class Job:
    """A *space* is memory whose address comes with the call: the workspace, a stream's state, or one array.

    `staged` has the offset in the workspace at which each input and output lies, unless it is on the device already.
    """

    def __init__(self, setting: Setting, extents: Extents, capacity: int) -> None:
        self._setting, self._extents, self._item = setting, extents, setting.dtype.itemsize
        self._chunks = _chunks(setting, extents)
        self._lay_out(capacity)
        launches = setting.code.launches
        factors = (Parameter("address", x) for launch in launches for y in launch.by_library for x in y.operands)
        wanted = ANCHOR, CLOCK, STEP, RUN, ORDER, *(p for launch in launches for p in launch.parameters), *factors
        self._slots = {parameter: slot for slot, parameter in enumerate(dict.fromkeys(wanted))}
        self._words, self._pointers = np.zeros(len(self._slots), np.int64), list[Any]()
        self._spaces: dict[Hashable, list[int]] = defaultdict(list)
        self._addresses: dict[Hashable, int] = {}
        for parameter, slot in self._slots.items():
            self._fill(parameter, slot)
        self._feed, self._collect = self._work(setting.code.feed), self._work(setting.code.collect)
        self._rounds = [self._round(self._work(each.launches), each.direction) for each in setting.code.rounds]
        self._graph: tuple[int, Work] | None = None

    def place(self, space: Hashable, address: int) -> None:
        before = self._addresses.get(space, self._setting.device.anchor)
        if address != before:
            self._words[self._spaces[space]] += (address - before) // (4 if space == ORDER else self._item)
            self._addresses[space] = address

    def run(self, clock: int) -> None:
        self._words[self._slots[CLOCK]] = clock
        for work in self._rounds:
            work()

    def repeat(self, count: int, as_graph: bool) -> None:
        """A graph holds addresses, and those of a training step move only with the workspace."""
        workspace, step = self._addresses[WORKSPACE], self._rounds
        if as_graph:
            if not self._graph or self._graph[0] != workspace:
                self._graph = workspace, self._setting.device.recorded(self._rounds)
            step = [self._graph[1]]
        slot, launches = self._slots[RUN], [*self._feed, *step, *self._collect]
        for run in range(count):
            self._words[slot] = run
            for work in launches:
                work()

    def _lay_out(self, capacity: int) -> None:
        plan, item = self._setting.code.plan, self._item

        def aligned(count: int) -> int:
            return round_up(count * item, ALIGNMENT)

        chunks = Chunks(self._extents.batch, self._chunks)
        memory = allocate(plan, self._extents, chunks, lambda tensor: external(tensor.type, 1), capacity)
        ends, starts = {WORKSPACE: 0, STATE: 0}, dict[tuple[str, int], int]()
        for region, size in memory.sizes.items():
            space = STATE if region == "state" else WORKSPACE
            offsets = sorted({place.offset for place in memory.places.values() if place.region == region})
            for offset, following in zip(offsets, [*offsets[1:], size], strict=False):
                starts[region, offset], ends[space] = ends[space], ends[space] + aligned(following - offset)
        self._places, self._starts = memory.places, starts
        self.state_offsets = [start for (region, _), start in starts.items() if region == "state"]
        self.state_size, end = ends[STATE], ends[WORKSPACE]
        self.staged: dict[Tensor, int] = {}
        for tensor in (*plan.program.inputs.values(), *(output.tensor for output in plan.program.outputs.values())):
            self.staged[tensor], end = end, end + aligned(elements(tensor, self._extents))
        self.workspace_size, self._scratch = end, dict[Tensor, int]()
        for launch in self._setting.code.launches:
            used = end
            for tensor in launch.by_library:
                self._scratch[tensor], used = used, used + aligned(elements(tensor, self._extents))
            self.workspace_size = max(self.workspace_size, used)

    def _fill(self, parameter: Parameter | None, slot: int) -> None:
        setting, space, value = self._setting, None, 0
        match parameter:
            case None:
                value = setting.device.anchor
            case ("number", (_, number)):
                with np.errstate(over="ignore"):
                    self._words[slot:].view(setting.dtype)[0] = number
                return
            case ("size", (_, size)):
                value = size
            case ("steps" | "batch" as axis, _):
                value = getattr(self._extents, axis)
            case ("chunks", _):
                value = self._chunks
            case ("owned", _):
                value = owned_examples(self._extents.batch, setting.device.geometry)
            case ("mask", tensor):
                place = self._places.get(tensor)
                value = place.ring - 1 if place and place.ring else -1
            case _ if parameter in setting.fixed:
                value = (setting.fixed[parameter] - setting.device.anchor) // (
                    4 if parameter.kind == "table" else self._item
                )
            case ("address", tensor) if isinstance(tensor.primitive, Variable | Update):
                value = (setting.variables[tensor.primitive.name] - setting.device.anchor) // self._item
            case ("address", tensor) if tensor in self._places:
                region, offset, *_ = self._places[tensor]
                space, value = STATE if region == "state" else WORKSPACE, self._starts[region, offset] // self._item
            case ("scratch", tensor):
                space, value = WORKSPACE, self._scratch[tensor] // self._item
            case ("address" | "whole" | "order", _):
                self._spaces[parameter].append(slot)
        self._words[slot] = value
        if space:
            self._spaces[space].append(slot)

    def _work(self, launches: tuple[Launch, ...]) -> list[Work]:
        device, work = self._setting.device, list[Work]()
        for launch in launches:
            slots = [self._slots[parameter] for parameter in (ANCHOR, ANCHOR, *launch.parameters)]
            self._pointers.append(self._words.ctypes.data + np.array(slots, np.uint64) * self._words.itemsize)
            blocks = min(device.geometry.most_blocks, launch.blocks(self._extents, self._chunks))
            work += [partial(self._multiply, tensor) for tensor in launch.by_library]
            work.append(device.launcher(launch.kernel, blocks, self._pointers[-1].ctypes.data))
        return work

    def _round(self, launches: list[Work], direction: int) -> Work:
        words, slot = self._words, self._slots[STEP]
        steps = range(self._extents.steps)[::direction] if direction else range(1)

        def each_step() -> None:
            for step in steps:
                words[slot] = step
                for work in launches:
                    work()

        return launches[0] if len(launches) == 1 and not direction else each_step

    def _multiply(self, tensor: Tensor) -> None:
        assert self._setting.multiply
        x, is_outer = tensor.operands[0], isinstance(tensor.primitive, Outer)
        parameters = *(Parameter("address", operand) for operand in tensor.operands), Parameter("scratch", tensor)
        left, right, result = (
            self._setting.device.anchor + int(self._words[self._slots[p]]) * self._item for p in parameters
        )
        rows, depth = (elements(x, self._extents) // x.type.channels, x.type.channels)[:: -1 if is_outer else 1]
        self._setting.multiply(is_outer, rows, tensor.type.channels, depth, left, right, result)


def _chunks(setting: Setting, extents: Extents) -> int:
    """They depend on shapes alone, so a sum comes out the same on every run."""
    summed = (x.operands[-1] for x in setting.code.plan.program.tensors if isinstance(x.primitive, PerChunk))
    rows = max((elements(x, extents) // x.type.channels for x in summed), default=1)
    return min(MOST_CHUNKS, divide_up(rows, setting.device.geometry.chunk_rows))
