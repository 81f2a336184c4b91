"""The programs of a stream: its step, and the one that first works out its context, such as an encoder's keys."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from nndsl.lower.axes import flat_input
from nndsl.lower.forward import Forward, Mode
from nndsl.lower.programs import forward_for, read_outputs, verified_program
from nndsl.lower.remembered import Remembered
from nndsl.lower.variables import WeightLayout
from nndsl.tensor.bands import TimeBanded
from nndsl.tensor.builder import Builder, in_one_row
from nndsl.tensor.leaves import Input
from nndsl.tensor.movement import Delay
from nndsl.tensor.program import Output, Program, Tensor, ancestors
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


def split_at_state(step: Program) -> tuple[Program | None, Program]:
    """All that reads the past with all that it needs, if there is any; and the rest, which may skip steps.

    Each output of the first is an input of the second. What has no time is worked out by each of them that needs it.
    """
    stateful = ancestors(x for x in step.tensors if isinstance(x.primitive, Delay | TimeBanded))
    body = {x for x in stateful if x.type.time and x.operands}
    rest = [x for x in step.tensors if x not in body]
    read = {*(x for user in rest for x in user.operands), *(output.tensor for output in step.outputs.values())}
    passed = {f"#passed{number}": x for number, x in enumerate(x for x in stateful if x in body and x in read)}
    build = Builder()
    new = {x: flat_input(build, name, x.type) for name, x in passed.items()}
    for tensor in rest:
        new[tensor] = build.apply(tensor.primitive, *(new[x] for x in tensor.operands))
    head = build.program({name: output._replace(tensor=new[output.tensor]) for name, output in step.outputs.items()})
    outputs = {name: Output(in_one_row(x), (x.type.size,)) for name, x in passed.items()}
    return step.tensors[0].builder.program(outputs) if passed else None, head


def _context(forward: Forward) -> Program:
    """One tensor of the context may follow from another, which it then reads directly, and not as an input."""
    tensors = forward.context.tensors

    def known(build: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        name = tensor.primitive.name if isinstance(tensor.primitive, Input) else ""
        return new[tensors[name]] if name in tensors else None

    program = rewritten(forward.build.program({name: Output(x, (x.type.size,)) for name, x in tensors.items()}), known)
    verify(program)
    return program
