"""Loop-invariant code motion across calls: what depends on the weights alone goes into the program's prologue.

So transposed, Winograd-transformed or otherwise repacked weights are made once, and again only when the weights change.
"""

from dataclasses import replace

from nndsl.tensor.leaves import Extent, Input, Variable
from nndsl.tensor.program import Program, Tensor, reachable, users_of
from nndsl.tensor.rewriting import rewritten


def varying_in(program: Program) -> set[Tensor]:
    """What may differ from one call to the next, with the same weights."""
    from_the_call = (x for x in program.tensors if x.type.batch or isinstance(x.primitive, Input | Extent))
    return reachable(from_the_call, users_of(program.tensors).__getitem__)


def hoist_weight_only(program: Program) -> Program:
    if program.updates:  # a training step changes the weights each time
        return program
    users = users_of(program.tensors)
    varying = varying_in(program)
    invariant = (x for x in program.tensors if x.operands and x not in varying and varying.intersection(users[x]))
    names: dict[Tensor, str] = {tensor: f"#derived{number}" for number, tensor in enumerate(invariant)}
    if not names:
        return program
    prologue = program.tensors[0].builder.program({}, {name: tensor for tensor, name in names.items()})
    rest = rewritten(program, lambda build, x, _: build.apply(Variable(names[x], x.type)) if x in names else None)
    return replace(rest, prologue=prologue)
