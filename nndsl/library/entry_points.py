"""Emits a library's three C functions. `run` checks its arguments, and hands them to the runner a block at a time.

An argument that the kernels cannot take as it is, such as tokens or values in the data's own units, is converted in a
*staging* buffer. The state holds: the clock | the ring buffers | the workspace | the staging buffers.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from nndsl.backends.cpu.aot import ObjectFile, frozen_variables
from nndsl.backends.cpu.codegen.emitter import BYTE, INDEX, Emitter, Local, Value
from nndsl.backends.cpu.codegen.records import CACHE_LINE, WORD_BYTES
from nndsl.backends.cpu.kernels.runner import run_job
from nndsl.backends.cpu.module import module_of
from nndsl.backends.cpu.target import Target
from nndsl.errors import ZooError
from nndsl.library.interface import Argument, Binding, Interface
from nndsl.lower.axes import CLOCK, DRAW_CLOCK
from nndsl.lower.randomness import SEED
from nndsl.passes.layout import round_up
from nndsl.passes.quantization import Precision
from nndsl.runtime.inputs.batch import LARGEST_COUNT
from nndsl.tensor.elementwise import HASH_RANGE
from nndsl.tensor.program import Array, Extents

FUNCTIONS = ("state_size", "reset", "run")
ERRORS = {
    "bad_count": "the count is out of range",
    "bad_token": "a token is out of range",
    "bad_delay": "a delay reaches outside the sequence",
}
"""What `run` may return, numbered from 1."""
ELEMENTS = {"float32": ir.FloatType(), "float64": ir.DoubleType(), "int32": INDEX, "uint8": BYTE}
BLOCKS = {"stream": (64, 2**18), "rows": (24, 2**17), "sequence": (1, 0)}
"""The most that run at a time, and the most bytes of their intermediate values, which then stay in L2.

The steps are an audio host's usual buffer, and the rows a multiple of each microkernel's height.
"""
MICROCONTROLLER_BLOCK = 4, 2**11
"""Likewise where RAM is scarce: the height of its tallest microkernel, and 2 kB."""
LARGEST_STATE = 2**31 - 2**20
"""What a 32-bit address space, or static memory in the small code model, can hold."""


class Library:
    """`most_steps` limits a sequence, or the steps of a stream between two resets."""

    def __init__(
        self, interface: Interface, target: Target, precision: Precision, read: Callable[[str], Array], seed: float
    ) -> None:
        self.interface = interface
        self.target = target
        self._seed = int(seed)
        is_stream = interface.kind == "stream"
        longest, room = MICROCONTROLLER_BLOCK if target.is_microcontroller else BLOCKS[interface.kind]
        module = self._module = module_of(interface.program, target, longest if is_stream else 0, precision)
        self.most_steps = None if interface.kind == "rows" else interface.steps
        capacity = 0
        if is_stream:
            if interface.steps is None and module.full_capacity > LARGEST_COUNT:
                hint = "give the most that a stream may run: `--steps N`, or `steps=` in Python"
                raise ZooError("this network remembers all of its steps, so its state has no fixed size", hint=hint)
            capacity = min(module.full_capacity, 1 << ((interface.steps or module.full_capacity) - 1).bit_length())

        by_blocks = is_stream or not interface.graph.sequential
        self._block = min(longest, module.block_length(1, room)) if by_blocks else 1
        sizes = {n: Extents(n, 1) if is_stream else Extents(interface.steps or 1, n) for n in (1, self._block)}
        self._jobs = {n: module.job(module.plan_for(x), x, False, capacity, 1) for n, x in sizes.items()}
        self._file = ObjectFile(target, frozen_variables(module.program, read))

        self.state_size = CACHE_LINE
        self._rings = self._reserve(self._jobs[1].state_size)
        self._workspace = self._reserve(max(job.workspace_size for job in self._jobs.values()))
        program = interface.program
        self._types = {name: x.type for name, x in program.inputs.items()}
        self._types |= {name: output.tensor.type for name, output in program.outputs.items()}
        self._bound = [(x, each) for x in interface.arguments for each in x.bindings if each.array in self._types]
        self._direct = {binding.array: x for x, binding in self._bound if self._is_direct(x, binding)}
        self._staging = {
            name: self._reserve(max(math.prod(x.of(type_)) for x in sizes.values()) * target.item_bytes)
            for name, type_ in self._types.items()
            if name not in self._direct
        }
        if self.state_size > LARGEST_STATE:
            hint = "use fewer `steps`, a shorter `window` or shorter delays"
            raise ZooError(f"a state would take {self.state_size:,} bytes, and the limit is 2 GB", hint=hint)

    def object_code(self, prefix: str) -> bytes:
        file = self._file
        pointer = BYTE.as_pointer()
        size_name, reset_name, run_name = (f"{prefix}_{function}" for function in FUNCTIONS)
        with file.exported(size_name, file.size_t, []) as (emit, _):
            emit.builder.ret(file.size_t(self.state_size))
        with file.exported(reset_name, ir.VoidType(), [pointer]) as (emit, (state,)):
            with emit.range(self.state_size, step=emit.vector_bytes) as offset:
                state.store(emit.real_vector(0), offset)
            emit.builder.ret_void()
        arguments = self.interface.arguments
        parameters = [pointer] * (1 + len(arguments)) + [file.size_t] * max(1, len(self.interface.clocks))
        with file.exported(run_name, INDEX, parameters) as (emit, (state, *words)):
            arrays, counts = dict(zip(arguments, words, strict=False)), words[len(arguments) :]
            self._check(emit, state.load(), arrays, counts)
            self._run(emit, state, arrays, counts)
            emit.builder.ret(INDEX(0))
        return file.code()

    def _reserve(self, size: int) -> int:
        """The offset of so many more bytes of the state."""
        start = self.state_size
        self.state_size += round_up(size, CACHE_LINE)
        return start

    def _is_direct(self, argument: Argument, binding: Binding) -> bool:
        """Whether kernels can work on the caller's own array: it needs no conversion, and no padding.

        A stream's input is staged anyway if an output would fit in its place, since audio hosts process in place.
        """
        outputs = {x.item_bytes for x in self.interface.arguments if not x.is_input}
        if self.interface.kind == "stream" and argument.is_input and argument.item_bytes in outputs:
            return False
        type_ = self._types[binding.array]
        is_alone = sum(other.array == binding.array for _, other in self._bound) == 1
        is_same = is_alone and all(_is_range(places, argument.size) for places in (binding.outer, binding.inner))
        steps = (self.interface.steps or 1) if type_.time and self.interface.kind != "stream" else 1
        return is_same and argument.size == steps * type_.size and argument.dtype == "float32" and not binding.scaling

    def _check(self, emit: Emitter, clock: Value, arrays: Mapping[Argument, Value], counts: Sequence[Value]) -> None:
        """Kernels test no bounds. All is checked before any step runs, so an error leaves the state as it was."""

        def require(value: Value, least: int, most: Value | int, error: str) -> None:
            with emit.when((value < least) | (value > most)):
                emit.builder.ret(INDEX(1 + list(ERRORS).index(error)))

        past = clock if self.interface.kind == "stream" else emit.constant(0)
        for count in counts:  # a `size_t` that was meant to be negative is refused too
            most = self.most_steps - past if self.most_steps else 2 ** (8 * self.target.pointer_bytes - 1) - 1
            require(count, int(self.interface.kind == "sequence"), most, "bad_count")
        for argument, binding in ((x, binding) for x, binding in self._bound if x.dtype == "int32"):
            items = emit.constant(1) if argument.counted_by is None else counts[argument.counted_by]
            with emit.range(items) as item, emit.range(len(binding.outer)) as number:
                value = arrays[argument].load_index(item * argument.size + self._place(binding.outer, number))
                if binding.layer.cell.encoding == "tokens":
                    require(value, 0, min(binding.layer.sizes[0], LARGEST_COUNT) - 1, "bad_token")
                step, steps = (item, items) if argument.size == 1 else (number, emit.constant(argument.size))
                for name, backward in self.interface.graph.indexes:
                    if name == binding.layer.name:
                        require(value, 0, steps - 1 - step if backward else past + step, "bad_delay")

    def _run(self, emit: Emitter, state: Value, arrays: Mapping[Argument, Value], counts: Sequence[Value]) -> None:
        """The clock counts the steps, rows or sequences since the reset. Random numbers depend on it."""
        kind = self.interface.kind
        total = emit.constant(1) if kind == "sequence" else counts[0]
        done = Local(emit.constant(0))
        with emit.while_(lambda: done.value < total):
            left = total - done.value
            size = left.at_most(self._block) if kind == "stream" else (left >= self._block).where(self._block, 1)
            starts = {x: arrays[x] + done.value * x.item_bytes for x in self.interface.arguments}
            self._run_block(emit, state, starts, counts if kind == "sequence" else [size], size)
            state.store(state.load() + size)
            done.value += size

    def _run_block(
        self, emit: Emitter, state: Value, starts: Mapping[Argument, Value], counts: Sequence[Value], size: Value
    ) -> None:
        clock = state.load()
        places = {name: state + offset for name, offset in self._staging.items()}
        places |= {name: starts[argument] for name, argument in self._direct.items()}

        def convert(inputs: bool) -> None:
            for argument, binding in self._bound:
                if argument.is_input == inputs and binding.array in self._staging:
                    items = 1 if argument.counted_by is None else counts[argument.counted_by]
                    items = counts[0] if binding.is_repeated else items
                    self._convert(argument, binding, starts[argument], places[binding.array], items)

        convert(inputs=True)
        for name, value in self._scalars(emit, clock, counts).items():
            if name in places:
                places[name].store(value.to(emit.real))
        spaces = [state + self._workspace, state + self._rings]
        if self._module.template.counts_steps:
            spaces.append(self._file.table(emit, np.arange(self._block, dtype=self.target.dtype)))
        spaces += [places[name] for name in self._types]
        addresses = emit.stack(len(spaces) * WORD_BYTES)
        for number, space in enumerate(spaces):
            addresses.store(space, number * WORD_BYTES)
        jobs = {length: self._file.job(emit, job.image) for length, job in self._jobs.items()}
        job = (size < self._module.shortest_block).where(jobs[1], jobs[self._block])
        zero = emit.constant(0)
        repeats, clock = (size, clock) if self.interface.kind == "stream" else (emit.constant(1), zero)
        run_job(emit, job, addresses, repeats, clock, queue_address=zero)
        convert(inputs=False)

    def _scalars(self, emit: Emitter, clock: Value, counts: Sequence[Value]) -> dict[str, Value]:
        """The program's own inputs: the lengths, and in machine code what `randomness.at_step` gives in Python."""
        era = clock >> HASH_RANGE.bit_length() - 1
        found = {SEED: (era + self._seed) % HASH_RANGE, CLOCK: clock, DRAW_CLOCK: clock % HASH_RANGE}
        fixed = self.interface.graph.fixed_steps
        for name, own in self.interface.lengths.items():
            found[name] = emit.constant(fixed[own]) if own in fixed else counts[self.interface.clocks.index(own)]
        return found

    def _convert(self, argument: Argument, binding: Binding, given: Value, staged: Value, items: Any) -> None:
        """Scales in float64, which keeps the small differences between large values."""
        emit = given.emitter
        element = ELEMENTS[argument.dtype]
        width = np.dtype(argument.dtype).itemsize
        pairs, run = _scaling_table(binding, argument.is_input)
        with (
            emit.range(items) as item,
            emit.range(len(pairs)) as group,
            emit.range(group * run, (group + 1) * run) as n,
        ):
            outer = (
                given + (item * (0 if binding.is_repeated else argument.size) + self._place(binding.outer, n)) * width
            )
            inner = staged + (item * self._types[binding.array].size + self._place(binding.inner, n)) * emit.item_bytes
            value = outer.load(element) if argument.is_input else inner.load(emit.real)
            value = value.to(INDEX) & 255 if argument.dtype == "uint8" else value
            if binding.scaling:
                pair = self._file.table(emit, pairs) + group * pairs[0].nbytes
                centre, factor = (pair.load(ir.DoubleType(), offset) for offset in (0, pairs.itemsize))
                value = value.to(ir.DoubleType())
                value = (value - centre) * factor if argument.is_input else value * factor + centre
            if argument.is_input:
                inner.store(value.to(emit.real))
            else:
                outer.store(value.to(element))

    def _place(self, places: Array, number: Value) -> Value:
        if _is_range(places, len(places)):
            return number
        return self._file.table(number.emitter, places.astype(np.int32)).load_index(number)


def _is_range(places: Array, size: int) -> bool:
    return np.array_equal(places, np.arange(size))


def _scaling_table(binding: Binding, is_input: bool) -> tuple[Array, int]:
    """A centre and a factor for each run of values that share them, such as an image's channel; and a run's length."""
    size = len(binding.outer)
    if not (binding.scaling and size):
        return np.zeros((1, 2)), size
    centre, spread = (x.astype(np.float64) for x in (binding.scaling.centre, binding.scaling.spread))
    pairs = np.stack([centre, 1 / spread if is_input else spread], 1)
    run = int(np.gcd.reduce([size, *np.flatnonzero(np.diff(pairs, axis=0).any(1)) + 1]))
    return pairs[::run].copy(), run
