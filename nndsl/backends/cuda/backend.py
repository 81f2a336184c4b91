"""`target="cuda"`."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from nndsl.backends.common import Refresher, State, as_indexes, capacity_for, with_refresher
from nndsl.backends.cuda.choice import device_for, options
from nndsl.backends.cuda.device import Buffer
from nndsl.backends.cuda.jobs import ORDER, STATE, WORKSPACE, Job, Multiply, Setting
from nndsl.backends.cuda.kernels import Code, elements, generate
from nndsl.backends.cuda.listings import show_codes
from nndsl.backends.cuda.source import Parameter
from nndsl.backends.cuda.variables import ALIGNMENT, Variables
from nndsl.schedule.layout import round_up
from nndsl.schedule.memory import full_capacity
from nndsl.tensor.leaves import Constant
from nndsl.tensor.program import Array, Extents, Program, Tensor, Type

MOST_JOBS = 256


class CudaBackend:
    """`threads` serve the rules that NumPy works out."""

    def __init__(self, dtype: np.dtype[Any], threads: int | None) -> None:
        self.dtype, self.threads, self.options = dtype, threads or os.cpu_count() or 1, options()
        self.device = device_for("simulator" in self.options)
        self.multiply: Multiply | None = None
        if "cublas" in self.options:
            from nndsl.backends.cuda.cublas import Cublas

            self.multiply = Cublas(cast(Any, self.device), dtype)
        self._workspace: Buffer | None = None

    def store(self, variables: Mapping[str, Type]) -> Variables:
        return Variables(self.device, variables, self.dtype)

    def compile(self, program: Program, stores: Sequence[Any], streaming: bool = False) -> "CudaExecutable":
        rest, stores, refresher = with_refresher(self, program, stores, lambda p, s: CudaExecutable(self, p, (), s))
        return CudaExecutable(self, rest, list(program.inputs), stores, streaming, refresher)

    def resident(self, array: Array) -> Buffer:
        with self.device:
            return self.device.holding(np.ascontiguousarray(array))

    def workspace(self, size: int) -> int:
        """Calls take turns on the device, so one serves them all."""
        if self._workspace is None or self._workspace.size < size:
            self._workspace = None  # first, so that its memory can serve again
            self._workspace = self.device.allocate(size)
        return self._workspace.address


class CudaExecutable:
    """Compiles its kernels once. A new batch size or length only gives them new parameters."""

    def __init__(
        self,
        backend: CudaBackend,
        program: Program,
        inputs: Sequence[str],
        stores: Sequence[Variables],
        streaming: bool = False,
        refresh: Refresher | None = None,
    ) -> None:
        self._backend, self._device, self._dtype = backend, backend.device, backend.dtype
        code = generate(program, self._device.geometry, self._dtype.name, streaming, backend.multiply is not None)
        with self._device:
            for kernel in code.kernels:
                self._device.function(kernel)
            self._tables, offsets = self._uploaded(code)
        fixed = {parameter: self._tables.address + offset for parameter, offset in offsets.items()}
        variables = {name: address for store in stores for name, address in store.addresses.items()}
        self._setting = Setting(code, self._device, self._dtype, variables, fixed, backend.multiply)
        self._inputs = [code.plan.program.inputs.get(name) for name in inputs]
        self._outputs, self._stores, self._refresh = list(code.plan.program.outputs.values()), stores, refresh
        self._changed = [store for store in stores if store.addresses.keys() & program.updates.keys()]
        self._full_capacity = full_capacity(code.plan) if streaming else 0
        self._jobs: dict[tuple[Extents, int], Job] = {}

    def run(self, inputs: Sequence[Any], extents: Extents, state: State | None = None, clock: int = 0) -> list[Any]:
        with self._device as device:
            job, workspace = self._begun(extents, state, clock)
            for tensor, array in zip(self._inputs, inputs, strict=True):
                if tensor:
                    device.upload(workspace + job.staged[tensor], self._checked(array, tensor, extents))
            job.run(clock)
            outputs = [np.empty(output.full_shape(extents), self._dtype) for output in self._outputs]
            for array, output in zip(outputs, self._outputs, strict=True):
                device.download(array, workspace + job.staged[output.tensor])
        return outputs

    def run_in_place(self, inputs: Sequence[int | Array], extents: Extents) -> list[Buffer]:
        """An input may be an address on the device, and the outputs stay there."""
        with self._device as device:
            sizes = (elements(output.tensor, extents) * self._dtype.itemsize for output in self._outputs)
            outputs = [device.allocate(size) for size in sizes]
            job, workspace = self._begun(extents, None, 0)
            for tensor, given in zip(self._inputs, inputs, strict=True):
                if tensor and isinstance(given, int):
                    job.place(Parameter("address", tensor), given)
                elif tensor:
                    device.upload(workspace + job.staged[tensor], self._checked(given, tensor, extents))
            for buffer, output in zip(outputs, self._outputs, strict=True):
                job.place(Parameter("address", output.tensor), buffer.address)
            job.run(0)
            device.wait()
        return outputs

    def prepared(
        self, extents: Extents, shape: tuple[int, ...], state: State | None = None
    ) -> Callable[[Array, int], Array]:
        return lambda x, clock: self.run((x,), extents, state, clock)[0].reshape(shape)

    def new_state(self) -> State:
        return State(None, (), 0)

    def reserve(self, state: State, extents: Extents, steps: int) -> None:
        if state.capacity < min(self._full_capacity, steps):
            with self._device:
                self._grow(state, extents, steps)

    def repeat(self, inputs: Sequence[Any], extents: Extents, order: Array) -> list[Array]:
        outputs = [np.empty((len(order), *output.full_shape(extents)), self._dtype) for output in self._outputs]
        given = {Parameter("whole", tensor): x for tensor, x in zip(self._inputs, inputs, strict=True) if tensor}
        sent = {space: np.ascontiguousarray(x) for space, x in given.items() if not isinstance(x, Buffer)}
        sent[ORDER] = np.ascontiguousarray(order, np.int32)
        fetched = {Parameter("whole", output.tensor): x for output, x in zip(self._outputs, outputs, strict=True)}
        offsets, size = _side_by_side(sent | fetched)
        with self._device as device:
            job, workspace = self._begun(extents, None, 0, size)
            addresses = {space: workspace + job.workspace_size + offset for space, offset in offsets.items()}
            for space, address in ({s: x.address for s, x in given.items() if s not in sent} | addresses).items():
                job.place(space, address)
            for space, array in sent.items():
                device.upload(addresses[space], array)
            job.repeat(len(order), "graphs" in self._backend.options)
            for space, array in fetched.items():
                device.download(array, addresses[space])
        return outputs

    def listing(self, stage: str) -> str:
        return show_codes([self._setting.code], stage)

    def _checked(self, array: Any, tensor: Tensor, extents: Extents) -> Array:
        """A copy of the wrong size would spoil its neighbours in the workspace."""
        return np.ascontiguousarray(array, self._dtype).reshape(elements(tensor, extents))

    def _uploaded(self, code: Code) -> tuple[Buffer, dict[Parameter, int]]:
        arrays: dict[Parameter, Array] = {}
        for parameter in (parameter for launch in code.launches for parameter in launch.parameters):
            if parameter.kind in ("table", "values"):
                values = parameter.subject.values
                arrays[parameter] = as_indexes(values) if parameter.kind == "table" else values.astype(self._dtype)
        for tensor in code.plan.program.tensors:
            if isinstance(tensor.primitive, Constant):
                arrays[Parameter("address", tensor)] = tensor.primitive.table.values.astype(self._dtype)
        offsets, size = _side_by_side(arrays)
        whole = np.zeros(size, np.uint8)
        for parameter, array in arrays.items():
            whole[offsets[parameter] :][: array.nbytes] = array.ravel().view(np.uint8)
        return self._device.holding(whole), offsets

    def _begun(self, extents: Extents, state: State | None, clock: int, extra: int = 0) -> tuple[Job, int]:
        """The job, ready to run on the staged inputs and outputs, and a workspace with `extra` room at its end."""
        if self._refresh:
            self._refresh()
        if state and state.capacity < min(self._full_capacity, clock + extents.steps):
            self._grow(state, extents, clock + extents.steps)
        job = self._job(extents, state.capacity if state else 0)
        workspace = self._backend.workspace(job.workspace_size + extra)
        job.place(WORKSPACE, workspace)
        if state:
            job.place(STATE, state.memory.address)
        for tensor, offset in job.staged.items():
            job.place(Parameter("address", tensor), workspace + offset)
        for store in self._changed:
            store.version += 1
        return job, workspace

    def _grow(self, state: State, extents: Extents, steps: int) -> None:
        """A ring that grows has not yet wrapped, so its steps keep their places."""
        capacity = capacity_for(steps, self._full_capacity)
        job, old = self._job(extents, capacity), state.memory
        memory = self._device.zeros(job.state_size)
        if old:
            for target, start, end in zip(
                job.state_offsets, state.offsets, [*state.offsets[1:], old.size], strict=False
            ):
                self._device.copy(memory.address + target, old.address + start, end - start)
        state.memory, state.offsets, state.capacity = memory, job.state_offsets, capacity

    def _job(self, extents: Extents, capacity: int) -> Job:
        if (extents, capacity) not in self._jobs:
            if len(self._jobs) == MOST_JOBS:
                del self._jobs[next(iter(self._jobs))]
            self._jobs[extents, capacity] = Job(self._setting, extents, capacity)
        return self._jobs[extents, capacity]


def _side_by_side(arrays: Mapping[Parameter, Array]) -> tuple[dict[Parameter, int], int]:
    offsets, end = {}, 0
    for key, array in arrays.items():
        offsets[key], end = end, end + round_up(array.nbytes, ALIGNMENT)
    return offsets, end
