"""Takes out of a program what depends on the weights alone, so that it is worked out only when they change."""

from nndsl.tensor.leaves import Extent, Input, Variable
from nndsl.tensor.program import Program, Tensor, reachable, users_of
from nndsl.tensor.rewriting import rewritten


def varying_in(program: Program) -> set[Tensor]:
    """What may differ from one call to the next, with the same weights."""
    from_the_call = (x for x in program.tensors if x.type.batch or isinstance(x.primitive, Input | Extent))
    return reachable(from_the_call, users_of(program.tensors).__getitem__)


def hoisted(program: Program) -> tuple[Program | None, Program]:
    """A program that fills new variables, if there is anything to put in them, and the one that reads them."""
    if program.updates:
        return None, program
    users, varying = users_of(program.tensors), varying_in(program)
    steady = (x for x in program.tensors if x.operands and x not in varying and varying.intersection(users[x]))
    names: dict[Tensor, str] = {tensor: f"#derived{number}" for number, tensor in enumerate(steady)}
    if not names:
        return None, program
    derivation = program.tensors[0].builder.program({}, {name: tensor for tensor, name in names.items()})
    rest = rewritten(program, lambda build, x, _: build.apply(Variable(names[x], x.type)) if x in names else None)
    return derivation, rest
