"""A program's launches, bound for one batch size and length. This is the host's hot path.

All kernel arguments lie in one array on the host, each once, and a launch is a prepared list of pointers into it, as
`cuLaunchKernel` takes them. So one store moves the clock, or one of the caller's arrays, for every kernel.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import numpy as np

from nndsl.backends.cuda.codegen.addressing import elements
from nndsl.backends.cuda.codegen.writer import KernelArgument
from nndsl.backends.cuda.driver.device import MAPPED_BYTES, Arena, Buffer, Device, Work
from nndsl.backends.cuda.kernels.launches import LaunchGroup, LaunchPlan
from nndsl.passes.layout import external
from nndsl.schedule.costs import Chunks
from nndsl.schedule.memory import allocate, segment_length
from nndsl.tensor.contractions import Outer
from nndsl.tensor.leaves import Input
from nndsl.tensor.program import Array, Extents, Tensor

LARGEST_MAPPED_INPUT = 2**15  # a larger one is copied, since each read of mapped memory crosses the bus
WORKSPACE = "workspace"
STATE = "state"
BASE, CLOCK, STEP, ORDER = (KernelArgument(kind) for kind in ("base", "clock", "step", "order"))
GRAPH_LAUNCHES = range(3, 2**13 + 1)  # a replay is a launch too, and a long scan's graph grows with its steps
TRAINING_GRAPH_LAUNCHES = 32  # short steps of training share a graph of about so many, and the cost of its replay
CALLS_WORTH_A_GRAPH = 4  # with the same addresses: capturing a graph costs as much as several calls
MOST_REMEMBERED_CALLS = 8  # sets of addresses: in a loop, a caching allocator comes back to a few
Gemm = Callable[[bool, int, int, int, int, int, int], None]  # see `Cublas.__call__`


class Places:
    """Takes the memory planner's result, aligns it, and adds room for the caller's arrays and for cuBLAS."""

    def __init__(self, launches: LaunchPlan, extents: Extents, itemsize: int, capacity: int) -> None:
        self.workspace: dict[KernelArgument, int] = {}
        self.state: dict[Tensor, int] = {}  # of a stream, in the same order for every size of call
        self.mapped: dict[Tensor, int] = {}  # small arrays from the host, which kernels reach with no copy
        self.copied: dict[Tensor, int] = {}  # the other arrays from the host, in the workspace
        workspace = Arena()
        state = Arena()
        mapped = Arena()

        chunks = Chunks(extents.batch, launches.chunks)
        memory = allocate(launches.plan, extents, chunks, lambda tensor: external(tensor.type, 1), capacity)
        self.rings = {tensor: place.ring for tensor, place in memory.allocations.items() if place.ring}
        aligned: dict[int, int] = {}  # by the planner's offset, which tensors share
        for tensor, place in sorted(memory.allocations.items(), key=lambda entry: entry[0].number):
            if place.storage == "state":
                self.state[tensor] = state.take(place.size * itemsize)
                continue
            if place.offset not in aligned:
                aligned[place.offset] = workspace.take(place.size * itemsize)
            self.workspace[KernelArgument("tensor", tensor)] = aligned[place.offset]

        lone = (part.stages[0].stage for launch in launches.launches for part in launch.parts if not part.per_block)
        read_often = {view.base for stage in lone if stage.sums for view in stage.reads}
        program = launches.plan.program
        for tensor in (*program.inputs.values(), *(output.tensor for output in program.outputs.values())):
            size = elements(tensor.type, extents) * itemsize
            is_slow = isinstance(tensor.primitive, Input) and (size > LARGEST_MAPPED_INPUT or tensor in read_often)
            if is_slow or mapped.size + size > MAPPED_BYTES:
                self.copied[tensor] = workspace.take(size)
            else:
                self.mapped[tensor] = mapped.take(size)

        self.state_size = state.size
        self.workspace_size = workspace.size
        for launch in launches.launches:
            scratch = Arena(workspace.size)  # each launch uses the same room again
            for x in launch.by_cublas:
                self.workspace[KernelArgument("scratch", x)] = scratch.take(elements(x.type, extents) * itemsize)
            self.workspace_size = max(self.workspace_size, scratch.size)


@dataclass
class ModelResources:
    """What a model's programs share. Calls take turns on the device, so one workspace serves them all."""

    device: Device
    dtype: np.dtype[Any]
    has_graphs: bool
    load_cublas: Callable[[], Gemm] | None = None  # only once a large GEMM needs it, since it is slow to load
    _workspace: Buffer | None = None

    def workspace(self, size: int) -> int:
        if self._workspace is None or self._workspace.size < size:
            self._workspace = None  # first, so that its memory can serve again
            self._workspace = self.device.allocate(size)
        return self._workspace.address


class LoadedPlan(NamedTuple):
    """The launches of one class of sizes, with their constants on the device."""

    launches: LaunchPlan
    constants: Buffer
    addresses: Mapping[KernelArgument, int]  # of what never moves: constants and variables
    gemm: Gemm | None


@dataclass(slots=True)
class _HostArray:
    """An input or output of the caller's, at an `offset` in the workspace or else in `mapped` memory."""

    region: KernelArgument
    offset: int
    count: int
    mapped: Array | None


@dataclass(slots=True)
class _RecurringCall:
    count: int = 0
    graph: Work | None = None


class CudaJob:
    """A *region* is memory whose address comes with the call: the workspace, a stream's state, or one array."""

    def __init__(self, resources: ModelResources, loaded: LoadedPlan, extents: Extents, capacity: int) -> None:
        self._device = resources.device
        self._dtype = resources.dtype
        self._has_graphs = resources.has_graphs
        self._loaded = loaded
        self._extents = extents
        self.places = Places(loaded.launches, extents, self._dtype.itemsize, capacity)
        launches = loaded.launches.launches
        self._end_blocks = {
            part: end
            for launch in launches
            for part, end in zip(launch.parts, accumulate(x.blocks(extents) for x in launch.parts), strict=True)
        }
        arguments = dict.fromkeys([BASE, CLOCK, STEP, *(x for launch in launches for x in launch.all_arguments)])
        self._slots = {argument: slot for slot, argument in enumerate(arguments)}
        self._array = np.zeros(len(arguments), np.int64)
        self._words = self._array.data  # a memoryview, which is quicker to index
        self._pointers: list[Array] = []  # launches hold only their addresses
        self._relocations: dict[Hashable, dict[int, int]] = defaultdict(dict)  # by region and slot, the offset
        self._addresses: dict[Hashable, int | None] = {}
        for argument, slot in self._slots.items():
            self._fill(argument, slot)
        self._host_arrays: dict[Tensor, _HostArray] = {}
        for tensor, offset in (self.places.mapped | self.places.copied).items():
            count = elements(tensor.type, extents)
            mapped = self._device.mapped[offset:].view(self._dtype)[:count] if tensor in self.places.mapped else None
            self._host_arrays[tensor] = _HostArray(KernelArgument("tensor", tensor), offset, count, mapped)
        self._groups = [(group, self._launcher(group)) for group in loaded.launches.groups]
        self._reads_clock = any(CLOCK in launch.arguments for launch in launches)
        # A CUDA graph holds the arguments with which it was captured, so each of these lasts only as long as those.
        self._recurring: dict[tuple[int | None, ...], _RecurringCall] = {}  # by the clock and all addresses
        self._piecewise: list[Work] | None = None  # until the workspace moves
        self._training_graphs: dict[int, Work] = {}  # by the number of steps, until any region moves

    def place(self, region: Hashable, address: int) -> None:
        """Relocates a region. Ctrl-C may come at any line, so it has no address until all its slots agree."""
        if address != self._addresses.get(region):
            self._addresses[region] = None
            self._training_graphs = {}
            if region == WORKSPACE:
                self._piecewise = None
            words = self._words
            start = (address - self._device.base) // (4 if region == ORDER else self._dtype.itemsize)
            for slot, offset in self._relocations[region].items():
                words[slot] = start + offset
            self._addresses[region] = address

    def place_host_array(self, tensor: Tensor, workspace: int) -> int:
        array = self._host_arrays[tensor]
        address = array.offset + (workspace if array.mapped is None else self._device.mapped_address)
        self.place(array.region, address)
        return address

    def send(self, tensor: Tensor, values: Any, workspace: int) -> None:
        """The reshape checks the size: a copy of the wrong size would spoil its neighbours."""
        address = self.place_host_array(tensor, workspace)
        array = self._host_arrays[tensor]
        if array.mapped is None:
            self._device.upload(address, np.ascontiguousarray(values, self._dtype).reshape(array.count))
        else:
            array.mapped[:] = values.reshape(array.count)

    def fetch(self, tensor: Tensor, workspace: int) -> Array:
        """Gives an output, once the device has finished."""
        array = self._host_arrays[tensor]
        if array.mapped is not None:
            return array.mapped.copy()
        return self._device.fetched(workspace + array.offset, array.count, self._dtype)

    def run(self, clock: int) -> None:
        """A call whose addresses recur replays as one graph. In any other, only launches whose arguments stay do."""
        self._words[self._slots[CLOCK]] = clock
        key = clock * self._reads_clock, *self._addresses.values()
        call = self._recurring.get(key)
        if call is None:
            if len(self._recurring) == MOST_REMEMBERED_CALLS:
                del self._recurring[next(iter(self._recurring))]
            call = self._recurring[key] = _RecurringCall()
        if call.count == CALLS_WORTH_A_GRAPH:
            call.graph = call.graph or self._graph(self._groups)
            call.graph()
            return
        call.count += 1
        if self._piecewise is None:
            pieces = []
            for is_steady, groups in groupby(self._groups, lambda entry: self._is_steady(entry[0])):
                together = list(groups)
                pieces += [self._graph(together)] if is_steady else [work for _, work in together]
            self._piecewise = pieces
        for work in self._piecewise:
            work()

    def repeat(self, count: int) -> None:
        """Runs so many steps of training: several to a graph if they are short, and the rest one by one."""
        for steps in (max(1, TRAINING_GRAPH_LAUNCHES // self._launch_count(self._groups)), 1):
            replays, count = divmod(count, steps)
            if replays and steps not in self._training_graphs:
                self._training_graphs[steps] = self._graph(self._groups * steps)
            for _ in range(replays):
                self._training_graphs[steps]()

    def _is_steady(self, group: LaunchGroup) -> bool:
        """Whether its arguments change only when the workspace moves."""
        moving = {slot for region, slots in self._relocations.items() if region != WORKSPACE for slot in slots}
        moving.add(self._slots[CLOCK])
        return moving.isdisjoint(self._slots[x] for launch in group.launches for x in launch.all_arguments)

    def _launch_count(self, groups: Sequence[tuple[LaunchGroup, Work]]) -> int:
        return sum(len(group.launches) * (self._extents.steps if group.direction else 1) for group, _ in groups)

    def _graph(self, groups: Sequence[tuple[LaunchGroup, Work]]) -> Work:
        """Runs the groups in order: as a CUDA graph, where one is worth capturing."""

        def in_order() -> None:
            for _, work in groups:
                work()

        is_worth_it = self._has_graphs and self._launch_count(groups) in GRAPH_LAUNCHES
        return self._device.capture(in_order) if is_worth_it else in_order

    def _fill(self, argument: KernelArgument, slot: int) -> None:
        """Writes an argument that is known now, or else records its relocation. Offsets count elements."""
        itemsize = 4 if argument.kind == "indexes" else self._dtype.itemsize
        match argument:
            case ("base", _):
                self._words[slot] = self._device.base
            case ("scalar", (_, number)):
                with np.errstate(over="ignore"):
                    self._array[slot:].view(self._dtype)[0] = number
            case ("steps" | "batch" as axis, _):
                self._words[slot] = getattr(self._extents, axis)
            case ("segment_shift", _):
                self._words[slot] = segment_length(self._extents.steps).bit_length() - 1
            case ("segment_mask", _):
                self._words[slot] = segment_length(self._extents.steps) - 1
            case ("end_block", part):
                self._words[slot] = self._end_blocks[part]
            case ("ring_mask", tensor):
                self._words[slot] = self.places.rings.get(tensor, 0) - 1
            case _ if argument in self._loaded.addresses:
                self._words[slot] = (self._loaded.addresses[argument] - self._device.base) // itemsize
            case ("tensor", tensor) if tensor in self.places.state:
                self._relocations[STATE][slot] = self.places.state[tensor] // itemsize
            case _ if argument in self.places.workspace:
                self._relocations[WORKSPACE][slot] = self.places.workspace[argument] // itemsize
            case ("tensor" | "order", _):
                self._relocations[argument][slot] = 0

    def _launcher(self, group: LaunchGroup) -> Work:
        """The result must not refer to the job: a cycle would delay the release of device memory."""
        replay: list[Work] = []
        launches: list[Work] = []
        for number, launch in enumerate(group.launches):
            slots = [self._slots[argument] for argument in (BASE, BASE, *launch.arguments)]
            self._pointers.append(self._array.ctypes.data + np.array(slots, np.uint64) * self._array.itemsize)
            blocks = self._end_blocks[launch.parts[-1]] if launch.parts else 1
            works = replay if number < group.replayed else launches
            works += [self._cublas_call(tensor) for tensor in launch.by_cublas]
            works.append(self._device.launcher(launch.kernel, blocks, self._pointers[-1].ctypes.data))
        words = self._words
        slot = self._slots[STEP]
        steps = range(self._extents.steps)[:: group.direction] if group.direction else range(1)
        segment = segment_length(len(steps))

        def run(works: Sequence[Work], step: int) -> None:
            words[slot] = step
            for work in works:
                work()

        def each_step() -> None:
            for done, step in enumerate(steps):
                if replay and done and (len(steps) - done) % segment == 0:
                    for earlier in reversed(steps[done + 1 : done + segment]):
                        run(replay, earlier)
                run(launches, step)

        return launches[0] if len(launches) == 1 and not group.direction else each_step

    def _cublas_call(self, tensor: Tensor) -> Work:
        gemm = self._loaded.gemm
        assert gemm
        x = tensor.operands[0].type
        rows = elements(x, self._extents) // x.channels
        is_outer = isinstance(tensor.primitive, Outer)
        m, k = (x.channels, rows) if is_outer else (rows, x.channels)
        n = tensor.type.channels
        slots = [self._slots[KernelArgument("tensor", operand)] for operand in tensor.operands]
        slots.append(self._slots[KernelArgument("scratch", tensor)])
        words = self._words
        base = self._device.base
        itemsize = self._dtype.itemsize
        return lambda: gemm(is_outer, m, n, k, *(base + words[slot] * itemsize for slot in slots))
