"""A program on the device: it takes the caller's arrays there, runs a job, and brings the results back."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from nndsl.backends.common import Prologue, State, as_indexes, capacity_for
from nndsl.backends.cuda.codegen.operands import COUNTERS, Specialization, elements
from nndsl.backends.cuda.codegen.source import WIDEST_LOAD_BYTES, Parameter
from nndsl.backends.cuda.driver.device import Buffer, Device
from nndsl.backends.cuda.driver.variables import ALIGNMENT, Variables
from nndsl.backends.cuda.jobs import ORDER, CudaJob, CudaSetting, Multiply
from nndsl.backends.cuda.kernels.launches import Code, generate, plan_of, size_class
from nndsl.backends.cuda.listings import is_repeated, show_codes
from nndsl.backends.cuda.places import STATE, WORKSPACE
from nndsl.passes.layout import round_up
from nndsl.schedule.memory import full_capacity
from nndsl.tensor.leaves import Constant
from nndsl.tensor.program import Array, Extents, Program, Tensor

MOST_JOBS, LEAST_ROOM_FOR_RUNS = 256, 2**18
BYTES_SENT_AT_A_TIME = 2**26
"""Of training data that does not fit on the device: enough to hide the cost of a call, and little beside a GPU."""


class Resident(NamedTuple):
    """Training data, and its copy on the device if there is room for that."""

    values: Array
    buffer: Buffer | None


@dataclass
class Context:
    """What a model's programs share. Calls take turns on the device, so one workspace serves them all."""

    device: Device
    dtype: np.dtype[Any]
    has_graphs: bool
    load_cublas: Callable[[], Multiply] | None = None
    """Called only for a program that has a large product, since the library is slow to load."""
    _workspace: Buffer | None = None

    def workspace(self, size: int) -> int:
        if self._workspace is None or self._workspace.size < size:
            self._workspace = None  # first, so that its memory can serve again
            self._workspace = self.device.allocate(size)
        return self._workspace.address


class CudaExecutable:
    """Compiles kernels for each class of sizes, when the first call of that class comes."""

    def __init__(
        self,
        context: Context,
        program: Program,
        inputs: Sequence[str],
        stores: Sequence[Variables],
        streaming: bool = False,
        prologue: Prologue | None = None,
    ) -> None:
        self._context, self._device, self._dtype = context, context.device, context.dtype
        self._plan = plan = plan_of(program, streaming)
        self._inputs = [plan.program.inputs.get(name) for name in inputs]
        self._outputs, self._stores, self._prologue = list(plan.program.outputs.values()), stores, prologue
        self._changed = [store for store in stores if store.addresses.keys() & program.updates.keys()]
        self._full_capacity = full_capacity(plan) if streaming else 0
        self._settings: dict[Specialization, CudaSetting] = {}
        self._jobs: dict[tuple[Extents, int, bool], CudaJob] = {}

    def run(self, inputs: Sequence[Any], extents: Extents, state: State | None = None, clock: int = 0) -> list[Any]:
        flat = self._run(inputs, extents, state, clock)
        return [values.reshape(output.full_shape(extents)) for values, output in zip(flat, self._outputs, strict=True)]

    def prepared(
        self, extents: Extents, shape: tuple[int, ...], state: State | None = None
    ) -> Callable[[Array, int], Array]:
        return lambda x, clock: self._run((x,), extents, state, clock)[0].reshape(shape)

    def in_place(self, extents: Extents) -> Callable[[Sequence[int | Array]], list[Buffer]]:
        """A `run` of which an input may be an address on the device, and whose outputs stay there.

        The caller holds the device, and waits for it.
        """
        device, item = self._device, self._dtype.itemsize

        def edge(tensor: Tensor) -> tuple[Parameter, int]:
            return Parameter("address", tensor), elements(tensor.type, extents) * item

        read = [(number, tensor, *edge(tensor)) for number, tensor in enumerate(self._inputs) if tensor]
        written = [edge(output.tensor) for output in self._outputs]

        def run(inputs: Sequence[int | Array]) -> list[Buffer]:
            job, workspace = self._begun(extents, None, 0)
            aligned, outputs = [], []
            for number, tensor, space, size in read:
                given = inputs[number]
                if not isinstance(given, int):
                    job.send(tensor, given, workspace)
                elif given % WIDEST_LOAD_BYTES:
                    aligned.append(copy := device.allocate(size))
                    device.copy(copy.address, given, size)
                    job.place(space, copy.address)
                else:
                    job.place(space, given)
            for space, size in written:
                outputs.append(output := device.allocate(size))
                job.place(space, output.address)
            job.run(0)
            return outputs

        return run

    def compile_for(self, extents: Extents) -> None:
        """What the first call of this size would."""
        with self._device:
            if self._prologue:
                self._prologue()
            for kernel in self._setting(size_class(self._plan, extents), is_repeated(self._plan)).code.kernels:
                self._device.function(kernel)

    def new_state(self) -> State:
        return State(None, (), 0)

    def saved_state(self, state: State) -> State:
        memory = np.empty(state.memory.size if state.memory else 0, np.uint8)
        if memory.size:
            with self._device:
                self._device.download(memory, state.memory.address)
        return State(memory, state.offsets, state.capacity)

    def restored_state(self, saved: State, extents: Extents) -> State:
        self.reserve(state := self.new_state(), extents, saved.capacity)
        state.check_layout(saved, state.memory.size if state.memory else 0)
        if saved.memory.size:
            with self._device:
                self._device.upload(state.memory.address, saved.memory)
        return state

    def reserve(self, state: State, extents: Extents, steps: int) -> None:
        if state.capacity < min(self._full_capacity, steps):
            with self._device:
                self._grow(state, extents, steps)

    def repeat(self, inputs: Sequence[Any], extents: Extents, order: Array) -> list[Array]:
        """If any of the data is still on the host, the rows of a few runs at a time are picked there and sent."""
        data = [x for x in inputs if isinstance(x, Resident)]
        if all(x.buffer for x in data):
            return self._repeat([x.buffer if isinstance(x, Resident) else x for x in inputs], extents, order)
        count = max(1, BYTES_SENT_AT_A_TIME // (order.shape[1] * sum(x.values[0].nbytes for x in data)))
        pieces = []
        for first in range(0, len(order), count):
            rows = order[first : first + count]
            picked = [x.values[rows.ravel()] if isinstance(x, Resident) else x[first : first + count] for x in inputs]
            pieces.append(self._repeat(picked, extents, np.arange(rows.size).reshape(rows.shape)))
        return [np.concatenate(outputs) for outputs in zip(*pieces, strict=True)]

    def _repeat(self, inputs: Sequence[Any], extents: Extents, order: Array) -> list[Array]:
        runs = len(order)
        outputs = [np.empty((runs, *output.full_shape(extents)), self._dtype) for output in self._outputs]
        given = {Parameter("address", tensor): x for tensor, x in zip(self._inputs, inputs, strict=True) if tensor}
        sent = {ORDER: np.concatenate([np.zeros(COUNTERS, np.int32), order.ravel()], dtype=np.int32)}
        sent |= {space: np.ascontiguousarray(x) for space, x in given.items() if not isinstance(x, Buffer)}
        fetched = {Parameter("address", output.tensor): x for output, x in zip(self._outputs, outputs, strict=True)}
        # With room to spare, the addresses stay as they are from call to call, and so do the graphs that hold them.
        offsets, size = _side_by_side(fetched | sent, lambda size: max(LEAST_ROOM_FOR_RUNS, 1 << size.bit_length()))
        with self._device as device:
            job, workspace = self._begun(extents, None, 0, size, repeats=True)
            addresses = {space: workspace + job.places.workspace_size + offset for space, offset in offsets.items()}
            for space, address in ({s: x.address for s, x in given.items() if s not in sent} | addresses).items():
                job.place(space, address)
            for space, array in sent.items():
                device.upload(addresses[space], array)
            job.repeat(runs)
            for space, array in fetched.items():
                device.download(array, addresses[space])
        return outputs

    def listing(self, stage: str) -> str:
        """Of each class of sizes so far."""
        return show_codes([setting.code for setting in self._settings.values()], stage)

    def _run(self, inputs: Sequence[Any], extents: Extents, state: State | None, clock: int) -> list[Array]:
        with self._device as device:
            job, workspace = self._begun(extents, state, clock)
            for tensor, array in zip(self._inputs, inputs, strict=True):
                if tensor:
                    job.send(tensor, array, workspace)
            for output in self._outputs:
                job.stage(output.tensor, workspace)
            job.run(clock)
            device.wait()
            return [job.fetch(output.tensor, workspace) for output in self._outputs]

    def _begun(
        self, extents: Extents, state: State | None, clock: int, extra: int = 0, repeats: bool = False
    ) -> tuple[CudaJob, int]:
        """The job, and its workspace, with `extra` room at the end."""
        if self._prologue:
            self._prologue()
        if state and state.capacity < min(self._full_capacity, clock + extents.steps):
            self._grow(state, extents, clock + extents.steps)
        key = extents, state.capacity if state else 0, repeats
        job = self._jobs.get(key) or self._job(*key)
        workspace = self._context.workspace(job.places.workspace_size + extra)
        job.place(WORKSPACE, workspace)
        if state:
            job.place(STATE, state.memory.address)
        for store in self._changed:
            store.version += 1
        return job, workspace

    def _grow(self, state: State, extents: Extents, steps: int) -> None:
        """A ring that grows has not yet wrapped, so its steps keep their places."""
        capacity = capacity_for(steps, self._full_capacity)
        places, old = self._job(extents, capacity, False).places, state.memory
        memory, offsets = self._device.zeros(places.state_size), list(places.state.values())
        if old:
            for target, start, end in zip(offsets, state.offsets, [*state.offsets[1:], old.size], strict=False):
                self._device.copy(memory.address + target, old.address + start, end - start)
        state.memory, state.offsets, state.capacity = memory, offsets, capacity

    def _job(self, extents: Extents, capacity: int, repeats: bool) -> CudaJob:
        if (key := (extents, capacity, repeats)) not in self._jobs:
            if len(self._jobs) == MOST_JOBS:
                del self._jobs[next(iter(self._jobs))]
            self._jobs[key] = CudaJob(self._setting(size_class(self._plan, extents), repeats), extents, capacity)
        return self._jobs[key]

    def _setting(self, extents: Extents, repeats: bool) -> CudaSetting:
        context, device = self._context, self._device
        target = Specialization(
            device.geometry, self._dtype.name, extents, self._plan.streaming, repeats, bool(context.load_cublas)
        )
        if target not in self._settings:
            code = generate(self._plan, target)
            tables, offsets = self._uploaded(code)
            fixed = {parameter: tables.address + offset for parameter, offset in offsets.items()}
            variables = {name: address for store in self._stores for name, address in store.addresses.items()}
            load = context.load_cublas if any(launch.by_library for launch in code.launches) else None
            self._settings[target] = CudaSetting(
                code, device, self._dtype, variables, tables, fixed, load() if load else None, context.has_graphs
            )
        return self._settings[target]

    def _uploaded(self, code: Code) -> tuple[Buffer, dict[Parameter, int]]:
        arrays: dict[Parameter, Array] = {}
        for parameter in (parameter for launch in code.launches for parameter in launch.parameters):
            if parameter.kind in ("table", "values"):
                values = parameter.subject.values
                arrays[parameter] = as_indexes(values) if parameter.kind == "table" else values.astype(self._dtype)
        for tensor in code.plan.program.tensors:
            if isinstance(tensor.primitive, Constant):
                arrays[Parameter("address", tensor)] = tensor.primitive.table.values.astype(self._dtype)
        offsets, size = _side_by_side(arrays, lambda size: round_up(size, ALIGNMENT))
        whole = np.zeros(size, np.uint8)
        for parameter, array in arrays.items():
            whole[offsets[parameter] :][: array.nbytes] = array.ravel().view(np.uint8)
        return self._device.holding(whole), offsets


def _side_by_side(arrays: Mapping[Parameter, Array], room: Callable[[int], int]) -> tuple[dict[Parameter, int], int]:
    offsets, end = {}, 0
    for key, array in arrays.items():
        offsets[key], end = end, end + room(array.nbytes)
    return offsets, end
