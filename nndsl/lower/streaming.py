"""The programs of a stream: its step, and the one that first works out its context, such as an encoder's keys."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nndsl.lower.forward import Forward, Mode
from nndsl.lower.programs import forward_for, read_outputs, verified_program
from nndsl.lower.remembered import Remembered
from nndsl.lower.variables import WeightLayout
from nndsl.tensor.builder import Builder
from nndsl.tensor.leaves import Input
from nndsl.tensor.program import Output, Program, Tensor
from nndsl.tensor.rewriting import rewritten
from nndsl.tensor.verifier import verify

States = Mapping[str, Sequence[Remembered]]
"""The delays of each value, by `layer.value`."""


class StreamPrograms(NamedTuple):
    """Each output of `context` is the input of `step` that has its name."""

    step: Program
    context: Program | None
    states: States


def stream(layout: WeightLayout, mode: Mode, reads: Sequence[tuple[str, str]]) -> StreamPrograms:
    forward = forward_for(layout, mode, reads)
    return stream_programs(forward, read_outputs(forward, reads))


def stream_programs(forward: Forward, outputs: dict[str, Output]) -> StreamPrograms:
    step = verified_program(forward, outputs)
    live = set(step.tensors)
    states: dict[str, list[Remembered]] = {}
    for state in forward.remembered:
        if state.delay in live:
            states.setdefault(state.name, []).append(state)
    return StreamPrograms(step, _context(forward) if step.inputs.keys() & forward.context.tensors else None, states)


def _context(forward: Forward) -> Program:
    """One tensor of the context may follow from another, which it then reads directly, and not as an input."""
    tensors = forward.context.tensors

    def known(build: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        name = tensor.primitive.name if isinstance(tensor.primitive, Input) else ""
        return new[tensors[name]] if name in tensors else None

    program = rewritten(forward.build.program({name: Output(x, (x.type.size,)) for name, x in tensors.items()}), known)
    verify(program)
    return program
