"""`target="cpu"`: compiles a program's kernels once, and runs each size of call as a job."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

import numpy as np

from nndsl.backends.base import delays_of
from nndsl.backends.common import Prologue, State, capacity_for, pending_steps, with_prologue
from nndsl.backends.cpu import jit
from nndsl.backends.cpu.codegen.records import aligned
from nndsl.backends.cpu.executor.autotuner import Autotuner
from nndsl.backends.cpu.executor.thread_pool import thread_pool, usable_cores
from nndsl.backends.cpu.jobs.checked import checking
from nndsl.backends.cpu.jobs.job import CpuJob
from nndsl.backends.cpu.kernels.catalog import Kernel
from nndsl.backends.cpu.module import MOST_JOBS, CpuModule, module_of
from nndsl.backends.cpu.store import CpuStore
from nndsl.backends.cpu.target import host_target
from nndsl.backends.forks import COMPILING
from nndsl.memory import check_memory, collector_paused
from nndsl.passes.event_primitives import Encoding, has_events
from nndsl.passes.primitives import RingCopy
from nndsl.passes.quantization import Precision
from nndsl.passes.rematerialization import has_axes
from nndsl.passes.repacking import Repacked
from nndsl.schedule.padding import steps_of_job
from nndsl.schedule.plan import show_plan
from nndsl.schedule.stream_scans import LEAST_PREFILL
from nndsl.tensor.leaves import Lengths, Variable
from nndsl.tensor.program import Array, Extents, Program, Type

MOST_BLOCK_STEPS = 128
MOST_BLOCK_BYTES = 2**22
"""A stream runs a long call in blocks: long enough to fill the tiles of a GEMM, and small enough to stay in a cache."""
LONG_CALL = 2**16
"""Steps enough that any network runs on all threads."""
LARGEST_OWN_WORKSPACE = 2**18
"""A prepared call keeps a workspace of at most so many bytes for itself, and does not borrow the back end's."""
CYCLES_WORTH_SORTING = 2**20
CYCLES_TO_SORT_A_VALUE = 8
"""A ragged call skips its padding if it takes more than both of these: ten times what NumPy takes to sort its rows."""
MOST_THREADS = 256
NOTHING = np.zeros(0)


class CpuBackend:
    def __init__(self, dtype: np.dtype[Any], threads: int | None, precision: Precision = "float32") -> None:
        self.dtype = dtype
        self.precision = precision
        self.target = host_target(dtype.itemsize)
        self.threads = min(MOST_THREADS, threads or usable_cores())
        self.free_workspaces: list[Array] = []

    def store(self, variables: Mapping[str, Type]) -> CpuStore:
        return CpuStore(variables, self.dtype, self.target.lanes, self.threads)

    def compile(
        self, program: Program, stores: Sequence[Any], streaming: bool = False, full_precision: bool = False
    ) -> "CpuExecutable":
        precision = "float32" if full_precision else self.precision
        module = partial(program.derived, module_of, self.target, MOST_BLOCK_STEPS if streaming else 0, precision)
        may_be_exact = precision == "float32" and self.target.item_bytes == 4 and not program.updates
        return CpuExecutable(self, module, stores, may_be_exact)

    def resident(self, array: Array) -> Array:
        return array


class CpuExecutable:
    """A module that is linked to the stores of one model. A new size only writes and relocates a new job.

    `module_for` takes the weights that are exact in bfloat16. If it `may_be_exact`, it reads those as that, and links
    another module once they have changed. The two give the same bits, and lay a stream's state out alike.
    """

    def __init__(
        self,
        backend: CpuBackend,
        module_for: Callable[[frozenset[str]], CpuModule],
        stores: Sequence[CpuStore],
        may_be_exact: bool = False,
    ) -> None:
        jit.address_of(Kernel("run_task", backend.target))
        run_job = jit.builtin_of(Kernel("run_job_from_python", backend.target))
        self._backend = backend
        self._module_for = module_for
        self._stores = stores
        self._dtype = backend.dtype
        self._free = backend.free_workspaces
        self._run_job = checking(run_job) if backend.target.checked else run_job
        self._pool = thread_pool(backend.threads, backend.target)
        self._threads = backend.threads
        self._link(stores[0].exact_in_bfloat16 if may_be_exact and stores else frozenset())

    def _link(self, exact: frozenset[str]) -> None:
        module = self._module_for(exact)
        for kernel in module.kernels:
            jit.address_of(kernel)
        program = module.program
        stores, derive = with_prologue(
            self._backend,
            program,
            self._stores,
            lambda _, read: CpuExecutable(self._backend, lambda _: cast(CpuModule, module.prologue), read),
        )
        variables = [x.primitive for x in program.tensors if isinstance(x.primitive, Variable)]
        copies = [variable for variable in variables if isinstance(variable, Repacked)]

        def derive_and_repack() -> None:
            if derive:
                derive()
            for store in stores:
                store.refresh(copies)

        self._module = module
        self.is_event_driven = has_events(program) and not has_axes(program)
        self._variables = {name: x for store in stores for name, x in store.linked(variables, program.updates).items()}
        self._prologue = Prologue(derive_and_repack, self._stores) if copies else derive
        self._changed = [store for store in stores if store.arrays.keys() & program.updates.keys()]
        self._tuners = dict[tuple[Extents, bool, int, bool], Autotuner]()
        self._full_capacity = module.full_capacity
        self._exact = exact if copies else frozenset()

    def _check_exact(self) -> None:
        def is_outdated() -> bool:
            return bool(self._exact) and self._exact is not self._stores[0].exact_in_bfloat16

        if self._exact and is_outdated():
            with COMPILING:
                if is_outdated():  # or it would replace the tables of a thread that linked first, and is now running
                    self._link(self._stores[0].exact_in_bfloat16)

    def run(self, inputs: Sequence[Array], extents: Extents, state: State | None = None, clock: int = 0) -> list[Array]:
        self._check_exact()
        if state:
            tuner = self._stream_tuner(extents, state, clock)
            numbers = [np.arange(extents.steps, dtype=self._dtype)] if self._module.template.counts_steps else []
            outputs = [np.empty(x.full_shape(extents), self._dtype) for x in self._module.program.outputs.values()]
            self._run_once(tuner, extents.steps, clock, state.memory, *numbers, *inputs, *outputs)
        elif self._module.can_skip_padding and self._pays_to_skip_padding(extents):
            outputs = self._run_ragged(inputs, extents)
        else:
            tuner = self._tuner(extents, is_ordered=False, capacity=0)
            outputs = [np.empty(shape, self._dtype) for shape in tuner.job.output_shapes]
            self._run_once(tuner, 1, 0, NOTHING, *inputs, *outputs)
        return outputs

    def _pays_to_skip_padding(self, extents: Extents) -> bool:
        """Whether sorting the rows, which copies all inputs and outputs, is a small part of the call."""
        extents = extents._replace(steps=steps_of_job(extents.steps))
        if (cycles := self._module.cycles(self._module.plan_for(extents), extents)) < CYCLES_WORTH_SORTING:
            return False
        values = sum(math.prod(extents.of(x.type)) for x in self._module.template.arrays if x)
        return cycles > CYCLES_TO_SORT_A_VALUE * values

    def _run_ragged(self, inputs: Sequence[Array], extents: Extents) -> list[Array]:
        """Sorts the rows by length, so that those of a chunk end at about the same step."""
        given = list(zip(inputs, self._module.template.arrays, strict=False))
        lengths = np.max([x for x, tensor in given if tensor and isinstance(tensor.primitive, Lengths)], 0).ravel()
        order = np.argsort(-lengths, kind="stable")
        longer = extents._replace(steps=steps_of_job(extents.steps))

        def arranged(array: Array, type_: Type) -> Array:
            if not type_.time:
                return array[order] if type_.batch else array
            padded = np.zeros((extents.batch, longer.steps, *array.shape[2:]), self._dtype)
            padded[:, : extents.steps] = array[order]
            return padded

        tuner = self._tuner(longer, is_ordered=False, capacity=0, is_ragged=True)
        outputs = [np.zeros(shape, self._dtype) for shape in tuner.job.output_shapes]
        arrays = (arranged(x, tensor.type) if tensor else x for x, tensor in given)
        self._run_once(tuner, 1, 0, np.maximum(lengths[order], 1).astype(np.int64), *arrays, *outputs)
        places = np.argsort(order)
        results = zip(outputs, self._module.program.outputs.values(), strict=True)
        return [x[places, : extents.steps] if output.tensor.type.time else x[places] for x, output in results]

    def prepared(
        self, extents: Extents, shape: tuple[int, ...], state: State | None = None
    ) -> Callable[[Array, int], Array]:
        """Its `call` reads only local names: it is the path of a small network's repeated calls."""
        if self._exact or (state and (self._full_capacity != state.capacity or self._module.template.counts_steps)):
            return lambda x, clock: self.run((x,), extents, state, clock)[0].reshape(shape)
        tuner = self._stream_tuner(extents, state, 0) if state else self._tuner(extents, is_ordered=False, capacity=0)
        repeats = extents.steps if state else 1
        extra = state.memory if state else NOTHING
        dtype = self._dtype
        job = tuner.job
        run_job = self._run_job
        prologue = self._prologue
        empty = np.empty
        is_small = job.threads == 1 and not tuner.is_tuning and job.workspace_size <= LARGEST_OWN_WORKSPACE
        own = [aligned(job.workspace_size)] if is_small else []
        job_address = job.address

        def call(x: Array, clock: int) -> Array:
            out = empty(shape, dtype)
            try:
                workspace = own.pop() if is_small else None
            except IndexError:  # another thread has it
                workspace = None
            if workspace is None:
                self._run_once(tuner, repeats, clock, extra, x, out)
                return out
            if prologue:
                prologue()
            run_job(job_address, repeats, clock, 0, workspace, extra, x, out)
            own.append(workspace)
            return out

        return call

    def new_state(self) -> State:
        return State(NOTHING, (), 0)

    def saved_state(self, state: State) -> State:
        return State(state.memory.copy(), state.offsets, state.capacity)

    def restored_state(self, saved: State, extents: Extents) -> State:
        self.reserve(state := self.new_state(), extents, saved.capacity)
        state.check_layout(saved, state.memory.nbytes)
        state.memory[:] = saved.memory
        return state

    def past(self, state: State, delay: int, extents: Extents, clock: int) -> Array:
        held = state.memory.view(self._dtype)[self._ring_places(state, delay, extents, clock)]
        return encoding.decode(held) if (encoding := self._encoding(delay)) else np.asarray(held)

    def set_past(self, state: State, delay: int, extents: Extents, clock: int, values: Array) -> None:
        held = encoding.encode(values) if (encoding := self._encoding(delay)) else values
        state.memory.view(self._dtype)[self._ring_places(state, delay, extents, clock)] = held

    def _encoding(self, number: int) -> Encoding | None:
        (ring,) = delays_of(self._module.program)[number].operands
        primitive = (ring.operands[0] if isinstance(ring.primitive, RingCopy) else ring).primitive
        return primitive if isinstance(primitive, Encoding) else None

    def _ring_places(self, state: State, number: int, extents: Extents, clock: int) -> Array:
        """Where the state has each value that a delay has still to deliver."""
        delay = delays_of(self._module.program)[number]
        place = self._module.step_memory(extents.batch, state.capacity).allocations[delay.operands[0]]
        assert place.storage == "state" and place.ring
        slots = np.array(pending_steps(delay, clock))[:, None, None] % place.ring
        values = place.layout.offsets(*np.divmod(np.arange(delay.type.size), delay.type.channels))
        return np.asarray(
            place.offset + slots * place.time + np.arange(extents.batch)[:, None] * place.example + values
        )

    def reserve(self, state: State, extents: Extents, steps: int) -> None:
        if state.capacity < min(self._full_capacity, steps):
            self._grow(state, extents, steps, [extents.steps])

    def repeat(self, inputs: Sequence[Array], extents: Extents, order: Array) -> list[Array]:
        self._check_exact()
        tuner = self._tuner(extents, is_ordered=True, capacity=0)
        order = np.ascontiguousarray(order, np.int64)
        outputs = [np.empty((len(order), *shape), self._dtype) for shape in tuner.job.output_shapes]

        def launch(job: CpuJob, first: int, count: int) -> None:
            tensors = zip(inputs, self._module.template.arrays, strict=False)
            given = (array[first:] if tensor and not tensor.type.batch else array for array, tensor in tensors)
            self._launch(job, count, 0, order[first:], *given, *(output[first:] for output in outputs))

        tuner.run(launch, len(order))
        return outputs

    def listing(self, stage: str) -> str:
        """The "plan", or the "source", "llvm" or "assembly" of each kernel that it calls."""
        if stage == "plan":
            return show_plan(self._module.plans[0])
        if stage == "source":
            return "\n\n".join(f"# {kernel.name}\n{jit.source_of(kernel)}" for kernel in self._module.kernels)
        libraries = [jit.compile_afresh(kernel)._library for kernel in self._module.kernels]
        return "\n".join(library.get_llvm_str() if stage == "llvm" else library.get_asm_str() for library in libraries)

    def _stream_tuner(self, extents: Extents, state: State, clock: int) -> Autotuner:
        """A single row has just two tuners, for steps and for blocks, since its jobs are the same for any length.

        Its threads are chosen as for a short block: they must meet at each step, so a long one does not favour them.
        """
        if state.capacity < self._full_capacity and state.capacity < clock + extents.steps:
            lengths = 1, LEAST_PREFILL, *[LONG_CALL] * (extents.batch > 1)  # each kind of job, so no later call waits
            self._grow(state, extents, clock + extents.steps, lengths)
        return self._block_tuner(extents, state.capacity)

    def _block_tuner(self, extents: Extents, capacity: int) -> Autotuner:
        if extents.batch == 1:
            extents = Extents(1 if extents.steps < self._module.shortest_block else LEAST_PREFILL, 1)
        return self._tuner(extents, False, capacity)

    def _grow(self, state: State, extents: Extents, steps: int, lengths: Sequence[int]) -> None:
        """Writes the jobs for calls of these `lengths`. A ring that grows has not wrapped, so its steps stay put."""
        capacity = capacity_for(steps, self._full_capacity)
        job, *others = (self._block_tuner(extents._replace(steps=length), capacity).job for length in lengths)
        assert all((job.state_offsets, job.state_size) == (x.state_offsets, x.state_size) for x in others)
        check_memory(job.state_size, f"one more stream that remembers {capacity:,} steps")
        memory = aligned(job.state_size)
        for offset, ring in zip(job.state_offsets, np.split(state.memory, state.offsets)[1:], strict=False):
            memory[offset : offset + len(ring)] = ring
        state.memory = memory
        state.offsets = job.state_offsets
        state.capacity = capacity

    def _tuner(self, extents: Extents, is_ordered: bool, capacity: int, is_ragged: bool = False) -> Autotuner:
        key = extents, is_ordered, capacity, is_ragged
        if tuner := self._tuners.get(key):
            return tuner
        module = self._module
        plan = module.plan_for(extents)

        def write(threads: int) -> CpuJob:
            with COMPILING, collector_paused():
                if module.template.streaming:
                    job = module.stream_job(extents, capacity, threads, MOST_BLOCK_BYTES)
                else:
                    job = module.job(plan, extents, is_ordered, capacity, threads, is_ragged=is_ragged)
                return job.loaded(self._variables, jit.address_of)

        with COMPILING:
            if key not in self._tuners:
                if len(self._tuners) == MOST_JOBS:
                    del self._tuners[next(iter(self._tuners))]
                self._tuners[key] = Autotuner(write, module.cycles(plan, extents), self._threads)
            return self._tuners[key]

    def _run_once(self, tuner: Autotuner, repeats: int, clock: int, *arrays: Array) -> None:
        if tuner.runs_left > 0:
            tuner.runs_left -= 1
            self._launch(tuner.job, repeats, clock, *arrays)
        else:
            tuner.run(lambda job, first, count: self._launch(job, repeats, clock, *arrays), 1)

    def _launch(self, job: CpuJob, repeats: int, clock: int, *arrays: Array) -> None:
        if self._prologue:
            self._prologue()
        try:
            workspace = self._free.pop()
        except IndexError:
            workspace = NOTHING
        if len(workspace) < job.workspace_size:
            hint = "use fewer rows, or fewer threads, at a time"
            check_memory(job.workspace_size, "one more call of this size", hint)
            workspace = aligned(job.workspace_size)
        queue = self._pool.awake_queue() if job.threads > 1 else 0
        for store in self._changed:  # first, since Ctrl-C strikes as soon as the job returns
            store.version += 1
        self._run_job(job.address, repeats, clock, queue, workspace, *arrays)
        self._free.append(workspace)
