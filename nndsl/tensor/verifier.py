"""Checks the rules that every stage after lowering relies on."""

import math
from collections.abc import Mapping

from nndsl.tensor.leaves import Variable
from nndsl.tensor.movement import Delay
from nndsl.tensor.program import InvalidProgram, Program, Tensor, Type, require
from nndsl.tensor.scans import sequence


def verify(program: Program) -> None:
    """Raises `InvalidProgram`, naming the tensor and the rule that it breaks."""
    read = [x.primitive for x in program.tensors if isinstance(x.primitive, Variable)]
    derived = program.prologue.updates if program.prologue else {}
    variables = {x.origin: derived[x.origin].type for x in read if x.origin in derived}  # a copy has another type
    variables |= {x.name: x.declared for x in read}
    _verify(program, variables)
    if program.prologue:
        _verify(program.prologue, variables)


def _verify(program: Program, variables: Mapping[str, Type]) -> None:
    everything = set(program.tensors)
    earlier: set[Tensor] = set()
    for tensor in program.tensors:
        try:
            visible = everything if isinstance(tensor.primitive, Delay) else earlier
            require(visible.issuperset(tensor.operands), "an operand is not defined before it")
            require(tensor.operands or not isinstance(tensor.primitive, Delay), "a delay was never given its operand")
            require(tensor.primitive.type(*(x.type for x in tensor.operands)) == tensor.type, "its type is wrong")
            require(tensor.type.batch >= tensor.type.time, "it has time but no batch")
        except InvalidProgram as fault:
            raise InvalidProgram(f"{tensor}: {fault}") from None
        earlier.add(tensor)
    for name, output in program.outputs.items():
        require(output.tensor in everything, f"the output {name} is not defined")
        require(math.prod(output.shape) == output.tensor.type.size, f"the output {name} has the wrong shape")
    for name, value in program.updates.items():
        require(value in everything and variables.get(name) == value.type, f"the update of {name} does not fit")
    sequence(program)
