"""A stage's epilogue as straight-line code that names no tensor, so that equal stages can share a kernel."""

from collections import defaultdict
from collections.abc import Callable

from typing_extensions import Unpack

from nndsl.schedule.plan import Stage
from nndsl.tensor.contractions import Product
from nndsl.tensor.elementwise import Broadcast, Map
from nndsl.tensor.program import Tensor

Line = tuple[str, Unpack[tuple[int, ...]]]
"""In SSA form. A function or a `store` numbers earlier lines, `sum` one of `grouped_sums`; the rest read arguments."""
Argument = tuple[str, Tensor]


def equation_lines(stage: Stage, kind_of: Callable[[Tensor], str]) -> tuple[list[Line], list[Argument]]:
    """The lines, and the tensor behind each that reads or stores one. `kind_of` names the way to read a tensor.

    The stores come last, so a stage may write over a variable that it reads.
    """
    lines: list[Line] = []
    arguments: list[Argument] = []
    line_of: dict[Tensor, int] = {}
    sums = [tensor for group in grouped_sums(stage) for tensor in group]

    def read(tensor: Tensor) -> int:
        if tensor not in line_of:
            line_of[tensor] = len(lines)
            lines.append(("sum", sums.index(tensor)) if tensor in sums else (kind_of(tensor),))
            arguments.extend([] if tensor in sums else [(lines[-1][0], tensor)])
        return line_of[tensor]

    for tensor in stage.equations:
        operands = [read(operand) for operand in tensor.operands]
        if isinstance(tensor.primitive, Map):
            lines.append((tensor.primitive.function, *operands))
        line_of[tensor] = operands[0] if isinstance(tensor.primitive, Broadcast) else len(lines) - 1
    for tensor in stage.stored:
        lines.append(("store", read(tensor)))
        arguments.append(("store", tensor))
    return lines, arguments


def grouped_sums(stage: Stage) -> list[list[Tensor]]:
    """Products of the same left operand go into the same tiles: a cell's ports, side by side."""
    groups = defaultdict(list)
    for tensor in stage.sums:
        is_product = isinstance(tensor.primitive, Product)
        groups[(tensor.primitive, tensor.operands[0]) if is_product else tensor].append(tensor)
    return list(groups.values())
