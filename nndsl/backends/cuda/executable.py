"""A program on the device: it takes the caller's arrays there, runs a job, and brings the results back."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from nndsl.backends.base import delays_of
from nndsl.backends.common import Prologue, State, as_indexes, capacity_for, pending_steps
from nndsl.backends.cuda.codegen.addressing import STEP_COUNTERS, Variant, elements
from nndsl.backends.cuda.codegen.ir import VECTOR_BYTES
from nndsl.backends.cuda.codegen.writer import KernelArgument
from nndsl.backends.cuda.driver.device import Arena, Buffer
from nndsl.backends.cuda.driver.store import CudaStore
from nndsl.backends.cuda.jobs import ORDER, STATE, WORKSPACE, CudaJob, LoadedPlan, ModelResources
from nndsl.backends.cuda.kernels.launches import LaunchPlan, generate, is_training_step, plan_of, size_class
from nndsl.backends.cuda.listings import show_launch_plans
from nndsl.passes.primitives import Update
from nndsl.schedule.memory import full_capacity
from nndsl.schedule.plan import Plan
from nndsl.tensor.leaves import Constant, Variable
from nndsl.tensor.program import Array, Extents, Program, Tensor

MOST_JOBS = 256  # that are kept, so that ever new sizes of call do not fill the host's memory
LEAST_TRAINING_ROOM = 2**18  # bytes for each array of a `repeat`
BYTES_SENT_AT_A_TIME = 2**26  # of training data that does not fit: enough to hide a call's cost, little beside a GPU


class ResidentData(NamedTuple):
    """Training data, and its copy on the device if there is room for that."""

    values: Array
    buffer: Buffer | None


def _generated(program: Program, plan: Plan, variant: Variant) -> LaunchPlan:
    return generate(plan, variant)


class CudaExecutable:
    """Compiles kernels for each class of sizes when its first call comes, and makes a job for each exact size."""

    is_event_driven = False

    def __init__(
        self,
        resources: ModelResources,
        program: Program,
        stores: Sequence[CudaStore],
        inputs: Sequence[str] = (),
        streaming: bool = False,
        prologue: Prologue | None = None,
    ) -> None:
        self._resources = resources
        self._device = resources.device
        self._dtype = resources.dtype
        self._plan = program.derived(plan_of, streaming)
        self._inputs = [program.inputs.get(name) for name in inputs]  # None where the passes have dropped one
        self._outputs = list(program.outputs.values())
        self._prologue = prologue
        self._stores = stores
        self._updated_stores = [store for store in stores if store.addresses.keys() & program.updates.keys()]
        self._full_capacity = full_capacity(self._plan) if streaming else 0
        self._loaded: dict[Variant, LoadedPlan] = {}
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
        device = self._device

        def region_and_size(tensor: Tensor) -> tuple[KernelArgument, int]:
            return KernelArgument("tensor", tensor), elements(tensor.type, extents) * self._dtype.itemsize

        read = [(number, tensor, *region_and_size(tensor)) for number, tensor in enumerate(self._inputs) if tensor]
        written = [region_and_size(output.tensor) for output in self._outputs]

        def run(inputs: Sequence[int | Array]) -> list[Buffer]:
            job, workspace = self._begin(extents, None, 0)
            aligned = []  # keeps the copies from being allocated again
            for number, tensor, region, size in read:
                given = inputs[number]
                if not isinstance(given, int):
                    job.send(tensor, given, workspace)
                elif given % VECTOR_BYTES:
                    aligned.append(copy := device.allocate(size))
                    device.copy(copy.address, given, size)
                    job.place(region, copy.address)
                else:
                    job.place(region, given)
            outputs = []
            for region, size in written:
                outputs.append(output := device.allocate(size))
                job.place(region, output.address)
            job.run(0)
            return outputs

        return run

    def compile_for(self, extents: Extents) -> None:
        """Compiles ahead of time what the first call of this size would."""
        with self._device:
            if self._prologue:
                self._prologue()
            for kernel in self._load(extents, is_training_step(self._plan)).launches.kernels:
                self._device.function(kernel)

    def new_state(self) -> State:
        return State(None, (), 0)

    def saved_state(self, state: State) -> State:
        memory = np.empty(0, np.uint8)
        if state.memory:
            with self._device:
                memory = self._device.fetched(state.memory.address, state.memory.size, np.uint8)
        return State(memory, state.offsets, state.capacity)

    def restored_state(self, saved: State, extents: Extents) -> State:
        self.reserve(state := self.new_state(), extents, saved.capacity)
        state.check_layout(saved, state.memory.size if state.memory else 0)
        if saved.memory.size:
            with self._device:
                self._device.upload(state.memory.address, saved.memory)
        return state

    def past(self, state: State, delay: int, extents: Extents, clock: int) -> Array:
        with self._device as device:
            size, slots = self._ring_slots(state, delay, extents, clock)
            return np.stack([device.fetched(x, size, self._dtype).reshape(extents.batch, -1) for x in slots])

    def set_past(self, state: State, delay: int, extents: Extents, clock: int, values: Array) -> None:
        with self._device as device:
            for address, step in zip(self._ring_slots(state, delay, extents, clock)[1], values, strict=True):
                device.upload(address, np.ascontiguousarray(step))

    def _ring_slots(self, state: State, number: int, extents: Extents, clock: int) -> tuple[int, list[int]]:
        """The number of values in one step of a delay, and the address of each step that it has still to deliver."""
        delay = delays_of(self._plan.program)[number]
        places = self._job(extents, state.capacity, False).places
        start, ring = state.memory.address + places.state[delay.operands[0]], places.rings[delay.operands[0]]
        size = elements(delay.type, extents)
        return size, [start + step % ring * size * self._dtype.itemsize for step in pending_steps(delay, clock)]

    def reserve(self, state: State, extents: Extents, steps: int) -> None:
        """A ring buffer that grows has not yet wrapped, so its steps keep their places."""
        if state.capacity >= min(self._full_capacity, steps):
            return
        capacity = capacity_for(steps, self._full_capacity)
        with self._device as device:
            places = self._job(extents, capacity, False).places
            memory = device.zeros(places.state_size)
            offsets = list(places.state.values())
            if old := state.memory:
                for target, start, end in zip(offsets, state.offsets, [*state.offsets[1:], old.size], strict=False):
                    device.copy(memory.address + target, old.address + start, end - start)
            state.memory, state.offsets, state.capacity = memory, offsets, capacity  # together, in case of Ctrl-C

    def repeat(self, inputs: Sequence[Any], extents: Extents, order: Array) -> list[Array]:
        """If any of the data is still on the host, the rows of a few steps at a time are picked there and sent."""
        data = [x for x in inputs if isinstance(x, ResidentData)]
        if all(x.buffer for x in data):
            return self._repeat([x.buffer if isinstance(x, ResidentData) else x for x in inputs], extents, order)
        count = max(1, BYTES_SENT_AT_A_TIME // (order.shape[1] * sum(x.values[0].nbytes for x in data)))
        pieces = []
        for first in range(0, len(order), count):
            rows = order[first : first + count]
            picked = [x.values[rows.ravel()] if isinstance(x, ResidentData) else x[first:][:count] for x in inputs]
            pieces.append(self._repeat(picked, extents, np.arange(rows.size).reshape(rows.shape)))
        return [np.concatenate(outputs) for outputs in zip(*pieces, strict=True)]

    def _repeat(self, inputs: Sequence[Any], extents: Extents, order: Array) -> list[Array]:
        """Runs all the steps with no transfer between them. Their arrays lie after the job's own workspace."""
        outputs = [np.empty((len(order), *output.full_shape(extents)), self._dtype) for output in self._outputs]
        given = {KernelArgument("tensor", tensor): x for tensor, x in zip(self._inputs, inputs, strict=True) if tensor}
        sent = {ORDER: np.concatenate([np.zeros(STEP_COUNTERS, np.int32), order.ravel()], dtype=np.int32)}
        sent |= {region: np.ascontiguousarray(x) for region, x in given.items() if not isinstance(x, Buffer)}
        fetched = {KernelArgument("tensor", out.tensor): x for out, x in zip(self._outputs, outputs, strict=True)}
        # With room to spare, the addresses stay as they are from call to call, and so do the graphs that hold them.
        extra = Arena()
        rooms = {region: max(LEAST_TRAINING_ROOM, 1 << x.nbytes.bit_length()) for region, x in (fetched | sent).items()}
        offsets = {region: extra.take(room) for region, room in rooms.items()}
        with self._device as device:
            job, workspace = self._begin(extents, None, 0, extra.size, repeats=True)
            addresses = {region: x.address for region, x in given.items() if region not in sent}
            addresses |= {region: workspace + job.places.workspace_size + offset for region, offset in offsets.items()}
            for region, address in addresses.items():
                job.place(region, address)
            for region, array in sent.items():
                device.upload(addresses[region], array)
            job.repeat(len(order))
            for region, array in fetched.items():
                device.download(array, addresses[region])
        return outputs

    def listing(self, stage: str) -> str:
        """Covers each class of sizes that has been called so far."""
        return show_launch_plans([loaded.launches for loaded in self._loaded.values()], stage)

    def _run(self, inputs: Sequence[Any], extents: Extents, state: State | None, clock: int) -> list[Array]:
        with self._device as device:
            job, workspace = self._begin(extents, state, clock)
            for tensor, array in zip(self._inputs, inputs, strict=True):
                if tensor:
                    job.send(tensor, array, workspace)
            for output in self._outputs:
                job.place_host_array(output.tensor, workspace)
            job.run(clock)
            device.wait()
            return [job.fetch(output.tensor, workspace) for output in self._outputs]

    def _begin(
        self, extents: Extents, state: State | None, clock: int, extra: int = 0, repeats: bool = False
    ) -> tuple[CudaJob, int]:
        """What every call starts with. Gives the job, and its workspace, which has `extra` room at the end."""
        if self._prologue:
            self._prologue()
        if state and state.capacity < min(self._full_capacity, clock + extents.steps):
            self.reserve(state, extents, clock + extents.steps)
        key = extents, state.capacity if state else 0, repeats
        job = self._jobs.get(key) or self._job(*key)
        workspace = self._resources.workspace(job.places.workspace_size + extra)
        job.place(WORKSPACE, workspace)
        if state:
            job.place(STATE, state.memory.address)
        for store in self._updated_stores:
            store.version += 1
        return job, workspace

    def _job(self, extents: Extents, capacity: int, repeats: bool) -> CudaJob:
        if (key := (extents, capacity, repeats)) not in self._jobs:
            if len(self._jobs) == MOST_JOBS:
                del self._jobs[next(iter(self._jobs))]
            self._jobs[key] = CudaJob(self._resources, self._load(extents, repeats), extents, capacity)
        return self._jobs[key]

    def _load(self, extents: Extents, repeats: bool) -> LoadedPlan:
        load_cublas = self._resources.load_cublas
        largest = size_class(self._plan, extents)
        variant = Variant(
            self._device.properties, self._dtype.name, largest, bool(self._plan.streaming), repeats, bool(load_cublas)
        )
        if variant not in self._loaded:
            launches = self._plan.program.derived(_generated, self._plan, variant)
            gemm = load_cublas() if load_cublas and any(launch.by_cublas for launch in launches.launches) else None
            self._loaded[variant] = LoadedPlan(launches, *self._link(launches), gemm)
        return self._loaded[variant]

    def _link(self, launches: LaunchPlan) -> tuple[Buffer, dict[KernelArgument, int]]:
        """Uploads the constants as one buffer. Gives that, and the address of each constant and each variable."""
        variables = {name: address for store in self._stores for name, address in store.addresses.items()}
        addresses = {}
        constants = {}
        for argument in (argument for launch in launches.launches for argument in launch.all_arguments):
            match argument.kind, argument.subject:
                case "indexes", table:
                    constants[argument] = as_indexes(table.values)
                case ("weights", table) | ("tensor", Tensor(primitive=Constant(table))):
                    constants[argument] = table.values.astype(self._dtype)
                case "tensor", Tensor(primitive=Variable(name=name) | Update(name=name)):
                    addresses[argument] = variables[name]
        arena = Arena()
        offsets = {argument: arena.take(array.nbytes) for argument, array in constants.items()}
        whole = np.zeros(arena.size, np.uint8)
        for argument, array in constants.items():
            whole[offsets[argument] :][: array.nbytes] = array.ravel().view(np.uint8)
        buffer = self._device.holding(whole)
        return buffer, addresses | {argument: buffer.address + offset for argument, offset in offsets.items()}
