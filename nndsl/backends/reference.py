"""`target="reference"`: the float64 interpreter as a back end."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from nndsl.errors import ZooError
from nndsl.memory import check_memory
from nndsl.tensor.interpreter import Interpreter, Past
from nndsl.tensor.program import Array, Extents, Program, Type

BYTES_PER_VALUE = 8


class ReferenceStore:
    def __init__(self, variables: Mapping[str, Type]) -> None:
        self.values = {name: np.zeros((type_.positions, type_.channels)) for name, type_ in variables.items()}

    def read(self, name: str) -> Array:
        return self.values[name]

    def write(self, name: str, values: Array) -> None:
        self.values[name] = np.array(values, np.float64)

    def is_finite(self) -> bool:
        return all(np.isfinite(values).all() for values in self.values.values())

    def snapshot(self, unused: object = None) -> dict[str, Array]:
        return dict(self.values)

    def restore(self, snapshot: dict[str, Array]) -> None:
        self.values = dict(snapshot)


class ReferenceExecutable:
    def __init__(self, program: Program, stores: Sequence[ReferenceStore], streaming: bool) -> None:
        self.program, self.stores, self.interpreter = program, stores, Interpreter(program, streaming)

    def run(self, inputs: Sequence[Array], extents: Extents, state: Past | None = None, clock: int = 0) -> list[Array]:
        size = sum(math.prod(extents.of(tensor.type)) for tensor in self.program.tensors) * BYTES_PER_VALUE
        check_memory(size, f"a batch of {extents.batch:,} on `reference`", "use fewer rows, or the target `cpu`")
        variables = {name: values for store in self.stores for name, values in store.values.items()}
        if state:
            state.clock = clock
        results = self.interpreter.run(dict(zip(self.program.inputs, inputs, strict=True)), variables, extents, state)
        for store in self.stores:
            store.values.update({name: variables[name] for name in self.program.updates if name in store.values})
        return results

    def prepared(
        self, extents: Extents, shape: tuple[int, ...], state: Past | None = None
    ) -> Callable[[Array, int], Array]:
        return lambda x, clock: self.run((x,), extents, state, clock)[0].reshape(shape)

    def new_state(self) -> Past:
        return Past()

    def reserve(self, state: Past, extents: Extents, steps: int) -> None:
        """Its past grows as it goes."""

    def listing(self, stage: str) -> str:
        raise ZooError(f"the target `reference` has no stage `{stage}`", hint="use `--target cpu`")

    def repeat(self, inputs: Sequence[Array], extents: Extents, order: Array) -> list[Array]:
        batched = [tensor.type.batch for tensor in self.program.inputs.values()]
        runs = [
            self.run([x[rows if has_batch else number] for x, has_batch in zip(inputs, batched, strict=True)], extents)
            for number, rows in enumerate(order)
        ]
        return [np.stack(results) for results in zip(*runs, strict=True)]


class ReferenceBackend:
    dtype: np.dtype[Any] = np.dtype(np.float64)
    threads = 1

    def store(self, variables: Mapping[str, Type]) -> ReferenceStore:
        return ReferenceStore(variables)

    def compile(self, program: Program, stores: Sequence[Any], streaming: bool = False) -> ReferenceExecutable:
        return ReferenceExecutable(program, stores, streaming)

    def resident(self, array: Array) -> Array:
        return array
