"""Runs a program in float64 NumPy, one primitive at a time. It defines what every back end must compute."""

from collections import defaultdict
from collections.abc import Mapping, MutableMapping
from dataclasses import dataclass, field

import numpy as np

from nndsl.tensor.bands import TimeBanded, far_operands
from nndsl.tensor.leaves import Constant, Input, Scalar, Variable
from nndsl.tensor.movement import Delay
from nndsl.tensor.program import Array, Extents, Program, Tensor, ancestors
from nndsl.tensor.scans import Scan, sequence


@dataclass
class StreamHistory:
    """The values that delays have still to deliver, by the step at which they are due, and those still in a band."""

    clock: int = 0
    due: dict[Tensor, dict[int, Array]] = field(default_factory=lambda: defaultdict(dict))
    seen: dict[tuple[Tensor, Tensor], dict[int, Array]] = field(default_factory=lambda: defaultdict(dict))


class Interpreter:
    def __init__(self, program: Program, streaming: bool = False) -> None:
        self.program = program
        self.order = sequence(program, streaming)

    def run(
        self,
        inputs: Mapping[str, Array],
        variables: MutableMapping[str, Array],
        extents: Extents,
        past: StreamHistory | None = None,
    ) -> list[Array]:
        if self.program.prologue:
            Interpreter(self.program.prologue).run({}, variables, Extents(1, 1))
        values: dict[Tensor, Array] = {}
        for tensor in self.program.tensors:
            if isinstance(tensor.primitive, Input):
                steps, batch, *rest = extents.of(tensor.type)
                given = np.asarray(inputs[tensor.primitive.name], np.float64)
                values[tensor] = given.reshape(batch, steps, *rest).swapaxes(0, 1)
            elif isinstance(tensor.primitive, Variable):
                values[tensor] = tensor.primitive.value(variables)[None, None]
            elif not tensor.operands:
                values[tensor] = tensor.primitive.evaluate(extents)
        with np.errstate(all="ignore"):
            for item in self.order:
                if isinstance(item, Scan):
                    values.update(_scan(item, values, extents, past or StreamHistory()))
                elif item.operands:
                    values[item] = item.primitive.evaluate(extents, *(values[x] for x in item.operands))
        variables.update({name: np.array(values[tensor][0, 0]) for name, tensor in self.program.updates.items()})
        outputs = self.program.outputs.values()
        return [
            np.array(values[out.tensor].swapaxes(0, 1), order="C").reshape(out.full_shape(extents)) for out in outputs
        ]


def _scan(scan: Scan, outside: Mapping[Tensor, Array], extents: Extents, past: StreamHistory) -> dict[Tensor, Array]:
    one_step = Extents(1, extents.batch)
    slices: dict[Tensor, dict[int, Array]] = {tensor: {} for tensor in scan.tensors if tensor.operands}

    def at(tensor: Tensor, step: int) -> Array:
        if tensor in slices:
            return slices[tensor][step]
        return outside[tensor][step : step + 1] if tensor.type.time else outside[tensor]

    def banded(tensor: Tensor, primitive: TimeBanded, step: int) -> Array:
        others = primitive.band.around(step, -past.clock, extents.steps)
        operands = (
            np.concatenate(
                [at(x, other) if other >= 0 else past.seen[tensor, x][past.clock + other] for other in others]
            )
            if index in primitive.far
            else at(x, step)
            for index, x in enumerate(tensor.operands)
        )
        found = primitive.at(step, np.array(others).reshape(-1, 1, 1, 1), *operands)
        for x in far_operands(tensor):
            past.seen[tensor, x][past.clock + step] = at(x, step)
            past.seen[tensor, x].pop(past.clock + step - primitive.band.before - 1, None)
        return found

    for step in range(extents.steps)[:: -1 if scan.backward else 1]:
        for tensor, found in slices.items():
            if isinstance(tensor.primitive, Delay):
                found[step] = past.due[tensor].pop(past.clock + step, np.zeros(one_step.of(tensor.type)))
            elif isinstance(tensor.primitive, TimeBanded):
                found[step] = banded(tensor, tensor.primitive, step)
            else:
                found[step] = tensor.primitive.evaluate(one_step, *(at(x, step) for x in tensor.operands))
        for tensor in slices:
            if isinstance(tensor.primitive, Delay):
                past.due[tensor][past.clock + step + tensor.primitive.steps] = at(tensor.operands[0], step)
    return {tensor: np.concatenate([found[step] for step in sorted(found)]) for tensor, found in slices.items()}


def constant_value(tensor: Tensor) -> Array | None:
    """The tensor as a matrix, if it is made of constants alone."""
    if tensor.type.batch:
        return None
    values: dict[Tensor, Array] = {}
    for x in ancestors([tensor]):
        if not (x.operands or isinstance(x.primitive, Scalar | Constant)):
            return None
        with np.errstate(all="ignore"):
            values[x] = x.primitive.evaluate(Extents(1, 1), *(values[operand] for operand in x.operands))
    return np.asarray(values[tensor][0, 0])
