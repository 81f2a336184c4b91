"""`target="reference"`: the float64 interpreter as a back end."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

import numpy as np

from nndsl.backends.base import delays_of
from nndsl.errors import ZooError
from nndsl.memory import check_memory
from nndsl.tensor.interpreter import Interpreter, StreamHistory
from nndsl.tensor.movement import Delay
from nndsl.tensor.program import Array, Extents, Program, Type

BYTES_PER_VALUE = 8

Steps = dict[int, Array]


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
    is_event_driven = False

    def __init__(self, program: Program, stores: Sequence[ReferenceStore], streaming: bool) -> None:
        self.program = program
        self.stores = stores
        self.interpreter = Interpreter(program, streaming)

    def run(
        self, inputs: Sequence[Array], extents: Extents, state: StreamHistory | None = None, clock: int = 0
    ) -> list[Array]:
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
        self, extents: Extents, shape: tuple[int, ...], state: StreamHistory | None = None
    ) -> Callable[[Array, int], Array]:
        return lambda x, clock: self.run((x,), extents, state, clock)[0].reshape(shape)

    def new_state(self) -> StreamHistory:
        return StreamHistory()

    def saved_state(self, state: StreamHistory) -> tuple[dict[int, Steps], dict[tuple[int, int], Steps]]:
        """Each tensor is named by its place in the program. The arrays are shared, since none is ever changed."""
        place = {tensor: number for number, tensor in enumerate(self.program.tensors)}
        due = {place[tensor]: dict(steps) for tensor, steps in state.due.items()}
        return due, {(place[tensor], place[operand]): dict(steps) for (tensor, operand), steps in state.seen.items()}

    def restored_state(
        self, saved: tuple[dict[int, Steps], dict[tuple[int, int], Steps]], extents: Extents
    ) -> StreamHistory:
        due, seen = saved
        tensors = list(self.program.tensors)
        state = StreamHistory()
        state.due.update((tensors[place], steps) for place, steps in due.items())
        state.seen.update(((tensors[place], tensors[operand]), steps) for (place, operand), steps in seen.items())
        return state

    def past(self, state: StreamHistory, delay: int, extents: Extents, clock: int) -> Array:
        due = state.due[delays_of(self.program)[delay]]
        return np.stack([due[step].reshape(extents.batch, -1) for step in sorted(due)])

    def set_past(self, state: StreamHistory, delay: int, extents: Extents, clock: int, values: Array) -> None:
        (operand,) = delays_of(self.program)[delay].operands
        readers = [
            (steps, cast(Delay, x.primitive).steps) for x, steps in state.due.items() if x.operands[0] is operand
        ]
        readers += [(steps, 0) for (_, x), steps in state.seen.items() if x is operand]
        for step, value in enumerate(values, clock - len(values)):
            for steps, lag in readers:
                if step + lag in steps:
                    steps[step + lag] = value.reshape(extents.of(operand.type))

    def reserve(self, state: StreamHistory, extents: Extents, steps: int) -> None:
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

    def compile(
        self, program: Program, stores: Sequence[Any], streaming: bool = False, full_precision: bool = False
    ) -> ReferenceExecutable:
        return ReferenceExecutable(program, stores, streaming)

    def resident(self, array: Array) -> Array:
        return array
