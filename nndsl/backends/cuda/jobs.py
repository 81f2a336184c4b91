"""A program's launches for one batch size and length.

All their parameters lie in one array on the host, each once, and a launch is a list of pointers into it. So one store
moves the clock, or one of the caller's arrays, for every kernel.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import accumulate, groupby
from typing import Any

import numpy as np

from nndsl.backends.cuda.codegen.operands import elements
from nndsl.backends.cuda.codegen.source import Parameter
from nndsl.backends.cuda.driver.device import Device, Work
from nndsl.backends.cuda.kernels.launches import Code, Launch, LaunchGroup
from nndsl.backends.cuda.places import STATE, WORKSPACE, Places
from nndsl.passes.primitives import Update
from nndsl.tensor.contractions import Outer
from nndsl.tensor.leaves import Variable
from nndsl.tensor.program import Array, Extents, Tensor

ANCHOR, CLOCK, STEP, ORDER = None, Parameter("clock"), Parameter("step"), Parameter("order")
FEWEST_IN_A_GRAPH, USUAL_IN_A_GRAPH, MOST_IN_A_GRAPH = 3, 32, 2**13
CALLS_WORTH_A_GRAPH = 4
"""With the same addresses. Recording a graph costs as much as several calls."""
MOST_WHOLE_CALLS = 8
"""Sets of addresses that are remembered. In a loop, a caching allocator comes back to a few."""
Multiply = Callable[[bool, int, int, int, int, int, int], None]
"""Whether the left matrix is transposed; the rows, columns and depth; the addresses of left, right and result."""


@dataclass(frozen=True)
class CudaSetting:
    """`fixed` has the address of each table and constant, in the `tables`, and `variables` that of each variable."""

    code: Code
    device: Device
    dtype: np.dtype[Any]
    variables: Mapping[str, int]
    tables: object
    fixed: Mapping[Parameter, int]
    multiply: Multiply | None
    has_graphs: bool


class CudaJob:
    """A *space* is memory whose address comes with the call: the workspace, a stream's state, or one array."""

    def __init__(self, setting: CudaSetting, extents: Extents, capacity: int) -> None:
        self._setting, self._extents, self._item = setting, extents, setting.dtype.itemsize
        self.places, launches = Places(setting.code, extents, setting.dtype, capacity), setting.code.launches
        self._ends = {
            part: end
            for launch in launches
            for part, end in zip(launch.parts, accumulate(x.blocks(extents) for x in launch.parts), strict=True)
        }
        wanted = ANCHOR, CLOCK, STEP, *(parameter for launch in launches for parameter in _read_by(launch))
        self._slots = {parameter: slot for slot, parameter in enumerate(dict.fromkeys(wanted))}
        self._array, self._pointers = np.zeros(len(self._slots), np.int64), list[Any]()
        self._words = self._array.data
        self._spaces: dict[Hashable, dict[int, int]] = defaultdict(dict)  # by slot, the offset within the space
        self._addresses: dict[Hashable, int | None] = {}
        for parameter, slot in self._slots.items():
            self._fill(parameter, slot)
        self._edges: dict[Tensor, tuple[Parameter, Array | None, int, int]] = {}
        for tensor, offset in (self.places.mailed | self.places.staged).items():
            count, mailbox = elements(tensor.type, extents), setting.device.mailbox
            mailed = mailbox[offset:].view(setting.dtype)[:count] if tensor in self.places.mailed else None
            self._edges[tensor] = Parameter("address", tensor), mailed, offset, count
        self._rounds = [(each, self._round(each)) for each in setting.code.rounds]
        self._calls: list[Work] | None = None
        self._graphs: dict[int, Work] = {}
        self._reads_clock = any(CLOCK in launch.parameters for launch in launches)
        self._whole_calls: dict[tuple[int | None, ...], Work | int] = {}  # a graph, or the number of calls so far

    def place(self, space: Hashable, address: int) -> None:
        """Ctrl-C may come at any line, so the space has no address until all its slots agree."""
        if address != self._addresses.get(space):
            self._addresses[space], self._graphs = None, {}
            if space == WORKSPACE:
                self._calls = None
            words, start = self._words, (address - self._setting.device.anchor) // (4 if space == ORDER else self._item)
            for slot, offset in self._spaces[space].items():
                words[slot] = start + offset
            self._addresses[space] = address

    def stage(self, tensor: Tensor, workspace: int) -> int:
        """Gives an input or output that is on the host its usual address."""
        space, mailed, offset, _ = self._edges[tensor]
        self.place(space, address := offset + (workspace if mailed is None else self._setting.device.mailbox_address))
        return address

    def send(self, tensor: Tensor, values: Any, workspace: int) -> None:
        """A copy of the wrong size would spoil its neighbours."""
        address, (_, mailed, _, count) = self.stage(tensor, workspace), self._edges[tensor]
        if mailed is None:
            self._setting.device.upload(address, np.ascontiguousarray(values, self._setting.dtype).reshape(count))
        else:
            mailed[:] = values.reshape(count)

    def fetch(self, tensor: Tensor, workspace: int) -> Array:
        """Once the device has finished."""
        _, mailed, offset, count = self._edges[tensor]
        if mailed is not None:
            return mailed.copy()
        self._setting.device.download(values := np.empty(count, self._setting.dtype), workspace + offset)
        return values

    def run(self, clock: int) -> None:
        """A call whose addresses recur replays as one graph. In any other, only the launches between its edges do."""
        self._words[self._slots[CLOCK]] = clock
        key = clock * self._reads_clock, *self._addresses.values()
        whole = self._whole_calls.get(key, 0)
        if whole == CALLS_WORTH_A_GRAPH:
            whole = self._whole_calls[key] = self._graph(self._rounds)
        if not isinstance(whole, int):
            whole()
            return
        if not whole and len(self._whole_calls) == MOST_WHOLE_CALLS:
            del self._whole_calls[next(iter(self._whole_calls))]
        self._whole_calls[key] = whole + 1
        if self._calls is None:
            calls = []
            for is_steady, rounds in groupby(self._rounds, lambda entry: self._is_steady(entry[0])):
                together = list(rounds)
                calls += [self._graph(together)] if is_steady else [work for _, work in together]
            self._calls = calls
        for work in self._calls:
            work()

    def repeat(self, count: int) -> None:
        """A graph has several steps, if they are short."""
        for steps in (max(1, USUAL_IN_A_GRAPH // self._launch_count(self._rounds)), 1):
            graphs, count = divmod(count, steps)
            if graphs and steps not in self._graphs:
                self._graphs[steps] = self._graph(self._rounds * steps)
            for _ in range(graphs):
                self._graphs[steps]()

    def _is_steady(self, each: LaunchGroup) -> bool:
        moving = {slot for space, slots in self._spaces.items() if space != WORKSPACE for slot in slots}
        moving.add(self._slots[CLOCK])
        return moving.isdisjoint(self._slots[parameter] for launch in each.launches for parameter in _read_by(launch))

    def _launch_count(self, rounds: Sequence[tuple[LaunchGroup, Work]]) -> int:
        return sum(len(each.launches) * (self._extents.steps if each.direction else 1) for each, _ in rounds)

    def _graph(self, rounds: Sequence[tuple[LaunchGroup, Work]]) -> Work:
        def in_order() -> None:
            for _, work in rounds:
                work()

        is_worth_it = self._setting.has_graphs and FEWEST_IN_A_GRAPH <= self._launch_count(rounds) <= MOST_IN_A_GRAPH
        return self._setting.device.recorded(in_order) if is_worth_it else in_order

    def _fill(self, parameter: Parameter | None, slot: int) -> None:
        setting, places, value = self._setting, self.places, 0
        space: Hashable = None
        match parameter:
            case None:
                value = setting.device.anchor
            case ("number", (_, number)):
                with np.errstate(over="ignore"):
                    self._array[slot:].view(setting.dtype)[0] = number
                return
            case ("steps" | "batch" as axis, _):
                value = getattr(self._extents, axis)
            case ("blocks", part):
                value = self._ends[part]
            case ("mask", tensor):
                value = places.rings.get(tensor, 0) - 1
            case _ if parameter in setting.fixed:
                value = (setting.fixed[parameter] - setting.device.anchor) // (
                    4 if parameter.kind == "table" else self._item
                )
            case ("address", tensor) if isinstance(tensor.primitive, Variable | Update):
                value = (setting.variables[tensor.primitive.name] - setting.device.anchor) // self._item
            case ("address", tensor) if tensor in places.state:
                space, value = STATE, places.state[tensor] // self._item
            case ("address" | "scratch", _) if parameter in places.workspace:
                space, value = WORKSPACE, places.workspace[parameter] // self._item
            case ("address" | "order", _):
                space = parameter
        self._words[slot] = value
        if space:
            self._spaces[space][slot] = value

    def _round(self, each: LaunchGroup) -> Work:
        device, launches = self._setting.device, list[Work]()
        for launch in each.launches:
            slots = [self._slots[parameter] for parameter in (ANCHOR, ANCHOR, *launch.parameters)]
            self._pointers.append(self._array.ctypes.data + np.array(slots, np.uint64) * self._array.itemsize)
            blocks = self._ends[launch.parts[-1]] if launch.parts else 1
            launches += [partial(_multiply, *self._factors(tensor)) for tensor in launch.by_library]
            launches.append(device.launcher(launch.kernel, blocks, self._pointers[-1].ctypes.data))
        words, slot = self._words, self._slots[STEP]
        steps = range(self._extents.steps)[:: each.direction] if each.direction else range(1)

        def each_step() -> None:
            for step in steps:
                words[slot] = step
                for work in launches:
                    work()

        return launches[0] if len(launches) == 1 and not each.direction else each_step

    def _factors(self, tensor: Tensor) -> tuple[CudaSetting, Any, list[int], tuple[bool, int, int, int]]:
        x, is_outer = tensor.operands[0].type, isinstance(tensor.primitive, Outer)
        parameters = *(Parameter("address", operand) for operand in tensor.operands), Parameter("scratch", tensor)
        rows, depth = (elements(x, self._extents) // x.channels, x.channels)[:: -1 if is_outer else 1]
        sizes = is_outer, rows, tensor.type.channels, depth
        return self._setting, self._words, [self._slots[parameter] for parameter in parameters], sizes


def _multiply(setting: CudaSetting, words: Any, slots: Sequence[int], sizes: tuple[bool, int, int, int]) -> None:
    assert setting.multiply
    left, right, result = (setting.device.anchor + words[slot] * setting.dtype.itemsize for slot in slots)
    setting.multiply(*sizes, left, right, result)


def _read_by(launch: Launch) -> list[Parameter]:
    return [*launch.parameters, *(Parameter("address", x) for tensor in launch.by_library for x in tensor.operands)]
