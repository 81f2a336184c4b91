"""Lets a program for whole sequences take one in pieces, as a stream, with the same results."""

from collections.abc import Mapping

from nndsl.lower.timeline import Timeline
from nndsl.tensor.bands import Banded
from nndsl.tensor.builder import Builder
from nndsl.tensor.leaves import Extent, Iota
from nndsl.tensor.movement import Delay
from nndsl.tensor.program import Program, Tensor
from nndsl.tensor.rewriting import rewritten
from nndsl.tensor.scans import Scan, sequence


def suits_pieces(program: Program) -> bool:
    """No step may know of later ones. Without a recurrence, all steps at once are far quicker than one by one."""
    is_timed = all(output.tensor.type.time for output in program.outputs.values())
    return is_timed and all(map(_is_causal, program.tensors)) and any(isinstance(x, Scan) for x in sequence(program))


def for_pieces(program: Program) -> Program:
    def rule(build: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        return Timeline(build, ragged=False, streaming=True).time if tensor.primitive == Iota("time") else None

    return rewritten(program, rule)


def _is_causal(tensor: Tensor) -> bool:
    match tensor.primitive:
        case Delay(steps=steps):
            return steps > 0
        case Banded() | Extent(axis="time"):
            return False
    return tensor.type.time or not any(operand.type.time for operand in tensor.operands)
