"""A network whose shapes are known, on a back end: its weights, and the programs compiled for it so far."""

import threading
from collections.abc import Callable, Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar, cast, get_args

import numpy as np

from nndsl.backends.base import Backend, Executable, Store
from nndsl.errors import ZooError, listing, unknown
from nndsl.graph.shapes import infer_shapes
from nndsl.graph.spec import Spec
from nndsl.lower.axes import LENGTHS
from nndsl.lower.randomness import SEED, key_hash
from nndsl.lower.variables import WeightLayout
from nndsl.memory import collector_paused
from nndsl.passes.quantization import Precision
from nndsl.runtime.inputs.batch import Batch, Convert, as_input, checked, open_sizes
from nndsl.runtime.inputs.codings import coding_of, own_coding, recoding, recoding_by_row
from nndsl.runtime.inputs.preparation import Scaling
from nndsl.runtime.weights import Weights
from nndsl.tensor.elementwise import HASH_RANGE
from nndsl.tensor.program import Array, Program, Type

TARGETS = ("cpu", "cuda", "reference")
DTYPES = ("float32", "float64")
CACHE_ENTRIES = 64  # more shapes and modes than a program usually mixes
Value = TypeVar("Value")


def backend_for(target: str, dtype: object, threads: int | None, precision: object = None) -> Backend:
    if target not in TARGETS:
        raise unknown("target", target, TARGETS)
    element = np.dtype(dtype_name(dtype) or "float32")
    if threads is not None:
        whole_number(threads, "threads", 1)
    narrow = precision_name(precision)
    if narrow != "float32" and (target != "cpu" or element != np.float32):
        other = "the dtype `float64`" if target == "cpu" else f"the target `{target}`"
        raise ZooError(f"the precision `{narrow}` does not go with {other}", hint="it is for `cpu`, with `float32`")
    if target == "reference":
        from nndsl.backends.reference import ReferenceBackend

        return ReferenceBackend()
    if target == "cuda":
        from nndsl.backends.cuda.backend import CudaBackend

        return CudaBackend(element, threads)
    from nndsl.backends.cpu.backend import CpuBackend

    return CpuBackend(element, threads, narrow)


def dtype_name(dtype: Any) -> str | None:
    if dtype is None:
        return None
    with suppress(TypeError, ValueError):
        if (name := np.dtype(dtype).name) in DTYPES:
            return str(name)
    raise unknown("dtype", dtype, DTYPES)


def precision_name(precision: object) -> Precision:
    if precision is not None and precision not in get_args(Precision):
        raise unknown("precision", str(precision), get_args(Precision))
    return cast(Precision, precision or "float32")


def whole_number(value: object, name: str, least: int) -> int:
    if not isinstance(value, int | np.integer) or value < least:
        raise ZooError(f"`{name}` must be a whole number, at least {least}, not {value!r}")
    return int(value)


def memoized(cache: dict[Hashable, Any], key: Hashable, make: Callable[[], Value], most: int | None = None) -> Value:
    """The entry, made if it is missing. A full cache is emptied, which unlike LRU needs no lock or work on a hit."""
    value: Value | None = cache.get(key)
    if value is None:
        value = make()
        if len(cache) >= (most or CACHE_ENTRIES):
            cache.clear()
        cache[key] = value
    return value


def lowered(lower: Callable[..., Value], layout: WeightLayout, *arguments: Hashable) -> Value:
    """`lower(layout, *arguments)`, made the first time that it is asked for."""
    return memoized(layout.memo, (lower, *arguments), lambda: collector_paused()(lower)(layout, *arguments))


@dataclass(frozen=True)
class CompiledProgram:
    """A tensor program with its executable."""

    program: Program
    executable: Executable
    dtype: np.dtype[Any]

    def inputs(self, arrays: Mapping[str, Any]) -> list[Array]:
        """The arrays and scalars that the program takes, in its order."""
        if missing := [name for name in self.program.inputs if name not in arrays]:
            if all(name.startswith(LENGTHS) for name in missing):
                raise ZooError("nothing that is given says how many steps to run", hint="give `steps=` or `lengths=`")
            raise ZooError(f"no data is given for {listing(missing)}")
        return [np.asarray(arrays[name], self.dtype) for name in self.program.inputs]

    def run(self, batch: Batch, scalars: Mapping[str, float], state: Any = None, clock: int = 0) -> list[Array]:
        if batch.extents.batch == 0:
            return [np.empty(output.full_shape(batch.extents), self.dtype) for output in self.program.outputs.values()]
        return self.executable.run(self.inputs({**batch.arrays, **scalars}), batch.extents, state, clock)


@dataclass
class OptimizerState:
    """An optimizer's slots, such as Adam's moments, and its step count. A later `fit` goes on from them."""

    store: Store
    variables: Mapping[str, Type]
    steps: int = 0
    spare_snapshots: list[Any] = field(default_factory=list)  # buffers that the next `UndoLog` reuses
    steps_per_call: dict[Hashable, int] = field(default_factory=dict)  # as last measured, by kind of step

    def clear(self) -> None:
        self.steps = 0
        for name, type_ in self.variables.items():
            self.store.write(name, np.zeros((type_.positions, type_.channels), np.float32))


class Engine:
    """Given the `layout` of another engine of this spec, it shares all that was lowered and compiled for that."""

    def __init__(
        self, spec: Spec, backend: Backend, seed: int, given: Mapping[str, Any], layout: WeightLayout | None = None
    ) -> None:
        self.spec = spec
        self.graph = spec.graph
        self.backend = backend
        self.seed = seed
        self.fast_paths: dict[Hashable, Any] = {}
        self.optimizers: dict[tuple[str, frozenset[tuple[str, Type]]], OptimizerState] = {}
        self.training_steps: dict[Hashable, tuple[CompiledProgram, OptimizerState]] = {}
        self._compiled: dict[Hashable, CompiledProgram] = {}
        self.draws = 0
        self._drawing = threading.Lock()
        self.weights = Weights(spec, backend, seed, given, self._invalidate, layout)
        self.codings: dict[str, str] = {}  # by layer, whether `fit` last saw patterns as bits or as spins

    def prepare(
        self,
        data: Mapping[str, Array],
        targets: Mapping[str, Array],
        lengths: object,
        scaling: Mapping[str, Scaling],
        clock: int | None = None,
        convert: Convert = as_input,
        is_training: bool = False,
        steps: int | None = None,
    ) -> tuple[WeightLayout, Batch]:
        """The network with its `?` sizes as the data has them, and the checked data.

        `is_training` says that this is training data, which decides the coding of patterns from then on.
        """
        layout = self.sized(open_sizes(self.graph, data))
        recoded = self._recodings(data, scaling, is_training) if self.graph.groups else {}
        dtype = self.backend.dtype
        return layout, checked(layout.graph, data, targets, lengths, dtype, scaling, recoded, clock, convert, steps)

    def _recodings(
        self, data: Mapping[str, Array], scaling: Mapping[str, Scaling], is_training: bool
    ) -> dict[str, Scaling]:
        """For each settling layer whose data is not written in the levels of its units."""
        recoded = {}
        for name, array in data.items():
            layer = self.graph.layers[name]
            if name in scaling or not (array.size and self.graph.group_of(name) and own_coding(layer)):
                continue
            if is_training or not self.reads_by_row(name):
                coding = coding_of(layer, array) or self.codings.get(name)
                if is_training and coding:
                    self.codings[name] = coding
                found = recoding(layer, coding)
            else:
                found = recoding_by_row(layer, array, self.codings.get(name))
            if found:
                recoded[name] = found
        return recoded

    def reads_by_row(self, name: str) -> bool:
        """Until it is trained again, a model of the first edition judges a pattern's coding on the whole array."""
        return self.spec.bundle.edition > 1 or name in self.codings

    def sized(self, shapes: Mapping[str, tuple[int, ...]]) -> WeightLayout:
        """The layout for the network with these values for its `?` sizes."""
        own = self.weights.layout

        def specialized() -> WeightLayout:
            # From the graph, not the text: only there does a clamped inner layer show which of its sizes are open.
            layers = infer_shapes(self.graph.layers, self.graph.connections, {}, shapes)
            return WeightLayout(replace(self.graph, layers=layers), own.patterns)

        return memoized(own.memo, frozenset(shapes.items()), specialized) if shapes else own

    def compiled(
        self,
        lower: Callable[..., Program],
        layout: WeightLayout,
        *arguments: Hashable,
        streaming: bool = False,
        full_precision: bool = False,
    ) -> CompiledProgram:
        """The `lowered` program, compiled the first time that it is asked for. Training asks for `full_precision`."""

        def compile_() -> CompiledProgram:
            return self.compile(lowered(lower, layout, *arguments), (), streaming, full_precision)

        return memoized(self._compiled, (lower, layout, full_precision, *arguments), compile_)

    def loaded(self, program: Program, streaming: bool = False) -> CompiledProgram:
        """A program that is lowered already, compiled the first time that it is asked for."""
        return memoized(self._compiled, program, lambda: self.compile(program, (), streaming))

    @collector_paused()
    def compile(
        self, program: Program, stores: Sequence[Store] = (), streaming: bool = False, full_precision: bool = False
    ) -> CompiledProgram:
        executable = self.backend.compile(program, [self.weights.store, *stores], streaming, full_precision)
        return CompiledProgram(program, executable, self.backend.dtype)

    def optimizer_state(self, rule: str, variables: Mapping[str, Type]) -> OptimizerState:
        """Steps of one rule that have the same slots share them, whatever their batch's shape or mode."""
        if (kind := (rule, frozenset(variables.items()))) not in self.optimizers:
            self.optimizers[kind] = OptimizerState(self.backend.store(variables), variables)
        return self.optimizers[kind]

    def seeds(self, *key: object) -> dict[str, float]:
        """The scalar input that seeds a program's counter-based random numbers."""
        return {SEED: key_hash(self.seed, *key) % HASH_RANGE}

    def fresh_number(self) -> int:
        """For a call that was given no seed. It is below 0, which no seed is."""
        return -1 - self._next_draw()

    def fresh_seeds(self, *programs: Program | None) -> dict[str, float]:
        """Another for each call that draws random numbers, in an order that the model's seed decides."""
        return self.seeds("call", self._next_draw()) if any(x and SEED in x.inputs for x in programs) else {}

    def _next_draw(self) -> int:
        with self._drawing:
            self.draws += 1
            return self.draws - 1

    def _invalidate(self) -> None:
        """Drops all that was compiled, when a sparse weight gets another pattern."""
        for outdated in (self.fast_paths, self.optimizers, self.training_steps, self._compiled):
            outdated.clear()
