"""A program as text, for `nndsl compile --emit program`."""

from collections.abc import Callable
from dataclasses import fields

from nndsl.tensor.builder import scalar_value
from nndsl.tensor.elementwise import Broadcast, Map
from nndsl.tensor.program import Program, Tensor
from nndsl.tensor.scans import Scan, sequence

Namer = Callable[[Tensor], str]


def namer(program: Program) -> Namer:
    numbers = {tensor: f"%{i}" for i, tensor in enumerate(x for x in program.tensors if scalar_value(x) is None)}
    return lambda tensor: numbers.get(tensor) or f"{scalar_value(tensor):g}"


def show_tensor(tensor: Tensor, name: Namer) -> str:
    primitive = tensor.primitive
    arguments = [name(operand) for operand in tensor.operands]
    operation = primitive.function if isinstance(primitive, Map) else type(primitive).__name__.lower()
    if not isinstance(primitive, Map | Broadcast):
        arguments += [f"{field.name}={getattr(primitive, field.name)!r}" for field in fields(primitive) if field.repr]
    return f"{name(tensor)}: {tensor.type} = {operation}({', '.join(arguments)})"


def show_program(program: Program) -> str:
    name = namer(program)
    lines = []
    if program.prologue:
        lines += ["prologue {", *(f"  {line}" for line in show_program(program.prologue).splitlines()), "}"]
    for item in sequence(program):
        if isinstance(item, Scan):
            body = [f"  {show_tensor(tensor, name)}" for tensor in item.tensors]
            lines += [f"scan {'backward' if item.backward else 'forward'} {{", *body, "}"]
        elif scalar_value(item) is None:
            lines.append(show_tensor(item, name))
    lines += [f"output {key!r} = {name(output.tensor)}" for key, output in program.outputs.items()]
    lines += [f"update {key!r} = {name(tensor)}" for key, tensor in program.updates.items()]
    return "\n".join(lines) + "\n"
