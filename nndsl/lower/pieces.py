"""Cuts a training step over a whole sequence into pieces of time, so that its memory does not grow with the length.

Unlike a stream's, the state between pieces lies in variables. So the machinery of training runs many pieces in a call,
rolls them back and checkpoints them, as it does an optimizer's state. The batch is one row.
"""

from collections.abc import Collection
from functools import cache

import numpy as np

from nndsl.errors import ZooError
from nndsl.graph.ir import Graph
from nndsl.graph.validation import check_causal
from nndsl.lower.axes import CLOCK
from nndsl.tensor.bands import TimeBanded
from nndsl.tensor.builder import Builder, in_one_row
from nndsl.tensor.contractions import Lookup, ScatterAdd
from nndsl.tensor.elementwise import Map
from nndsl.tensor.leaves import Extent, Input, Iota, Variable
from nndsl.tensor.movement import Delay
from nndsl.tensor.program import SCALAR, Program, Tensor, ancestors, matrix
from nndsl.tensor.reductions import Final
from nndsl.tensor.verifier import verify

WHOLE_LENGTH = "#whole_length"  # of the sequence, of which the piece begins at the step `CLOCK`
AHEAD = "#ahead"  # `x#ahead2` is the input `x`, from two steps further on


def is_stepwise(graph: Graph) -> bool:
    """Whether all of the network runs on one clock, and a step needs nothing of later ones but their data."""
    try:
        check_causal(graph)
    except ZooError:
        return False
    if not graph.has_one_length:
        return False
    layers = graph.layers.values()
    foreseen = (graph.layers[x.target.layer] for x in layers if x.target and x.ahead)
    return all(x.per_step and not x.cell.uses("batch_mean") for x in layers) and all(x.is_input for x in foreseen)


def shortest_piece(program: Program) -> int | None:
    """The steps that each piece but the last must have. None if it cannot be cut: no variable holds a band of steps."""
    if any(isinstance(x.primitive, TimeBanded) for x in program.tensors):
        return None
    return max((x.primitive.steps for x in program.tensors if isinstance(x.primitive, Delay)), default=1)


def in_pieces(program: Program) -> Program:
    """The same step for one piece. `time` goes on from piece to piece, and their mean losses add up to the whole's."""
    build = Builder()
    step = build.apply(Iota("time"))
    clock, length = (build.apply(Input(name, SCALAR)) for name in (CLOCK, WHOLE_LENGTH))
    pasts: list[tuple[Tensor, Tensor]] = []  # each new delay, with the old operand that it reads
    kept: dict[str, Tensor] = {}

    @cache
    def delayed(operand: Tensor, steps: int) -> Tensor:
        pasts.append((build.delay_of_later(steps, operand.type), operand))
        return pasts[-1][0]

    @cache
    def resumed(operand: Tensor, steps: int) -> Tensor:
        """A delay that begins with the end of the piece before."""
        name = f"#past{len(kept)}"
        kept[name] = delay = delayed(operand, steps)
        if steps == 1:
            before = build.apply(Variable(name, matrix(*operand.type[2:])))
        else:
            rows = build.apply(Lookup(), step, build.apply(Variable(name, matrix(steps, operand.type.size))))
            before = build.take(rows, np.arange(operand.type.size).reshape(operand.type[2:]))
        return (step < (clock > 0.0) * float(steps)).where(before, delay)

    @cache
    def at(tensor: Tensor, ahead: int) -> Tensor:
        """Its value so many steps on. Looking ahead is retimed back to the inputs, which the caller can shift."""
        if ahead and not tensor.type.time:
            return at(tensor, 0)
        match tensor.primitive, tensor.operands:
            case Iota("time"), _:
                return step + (clock + float(ahead))
            case Extent("time"), _:
                return length
            case Input(name, declared), _ if ahead:
                return build.apply(Input(f"{name}{AHEAD}{ahead}", declared))
            case Delay(steps), (operand,) if steps > ahead:
                return resumed(operand, steps - ahead)
            case Delay(steps), (operand,):
                return (step + (clock + float(ahead - steps)) < length).where(at(operand, ahead - steps), 0.0)
            case Map("where"), (_, start, past) if not ahead and _resumes_itself(start, past, program.updates):
                assert isinstance(past.primitive, Delay)
                steps = past.primitive.steps
                return (step < float(steps)).where(at(start, 0), delayed(past.operands[0], steps))
        return build.apply(tensor.primitive, *(at(x, ahead) for x in tensor.operands))

    for tensor in program.tensors:  # in order, so that the recursion stays shallow
        at(tensor, 0)
    for delay, operand in pasts:
        delay.operands = (at(operand, 0),)
    outputs = {name: output._replace(tensor=at(output.tensor, 0)) for name, output in program.outputs.items()}
    updates = {name: at(value, 0) for name, value in program.updates.items()}
    live = build.program(outputs, updates).tensors
    read = {x.primitive.name for x in live if isinstance(x.primitive, Variable)}
    pieces = build.program(outputs, updates | {name: _end_of(delay) for name, delay in kept.items() if name in read})
    verify(pieces)
    return pieces


def _resumes_itself(start: Tensor, past: Tensor, updated: Collection[str]) -> bool:
    """Whether the delay starts from a variable that the program updates, as those of a learning synapse do."""
    if start.type.time or not isinstance(past.primitive, Delay):
        return False
    return any(isinstance(x.primitive, Variable) and x.primitive.name in updated for x in ancestors([start]))


def _end_of(delay: Tensor) -> Tensor:
    """What it has still to deliver: the last steps of its operand."""
    assert isinstance(delay.primitive, Delay)
    build = delay.builder
    (operand,) = delay.operands
    if (steps := delay.primitive.steps) == 1:
        return build.sum_to(build.apply(Final(), operand), matrix(*operand.type[2:]))
    rows = build.apply(Iota("time")) - (build.apply(Extent("time")) - float(steps))
    return build.apply(ScatterAdd(steps), rows, in_one_row(operand))
