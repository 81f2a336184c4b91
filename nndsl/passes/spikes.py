"""Two analyses for event-driven simulation: which tensors are mostly zero, and where a weight's update is zero."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from nndsl.passes.event_primitives import Leaf, UpdateLine
from nndsl.tensor.builder import scalar_value
from nndsl.tensor.elementwise import Broadcast, Map
from nndsl.tensor.movement import Delay, Stack, Take
from nndsl.tensor.program import Extents, Program, Tensor
from nndsl.tensor.stencils import MaxStencil

DECISIONS = (Map("spike"), Map("less"), Map("equal"))
UNCHANGED = "the last weight"


def spiking_tensors(program: Program, assumed: Collection[Tensor] = ()) -> set[Tensor]:
    """The results of thresholds, and whatever keeps their zeros. A wrong guess costs time, and changes no result."""
    found = set(assumed)
    while True:  # to a fixed point, since a delay comes before its operand
        before = len(found)
        found.update(x for x in program.tensors if x not in found and _spikes(x, found))
        if len(found) == before:
            return found


def _spikes(tensor: Tensor, found: set[Tensor]) -> bool:
    if not tensor.type.time or tensor.type.size == 1:
        return False
    known = [x in found or _is_no_value(x) for x in tensor.operands]
    match tensor.primitive:
        case Delay() | Broadcast() | Take() | Stack() | MaxStencil() | Map("stop_gradient" | "add" | "maximum"):
            return all(known)
        case Map("multiply"):
            return any(known)
        case Map("divide"):
            return known[0]
        case Map("subtract"):  # `a >= b` is lowered as 1 - (a < b)
            return all(known) or (scalar_value(tensor.operands[0]) == 1 and tensor.operands[1].primitive == Map("less"))
        case Map("where") if tensor.operands[0].type.size == 1:  # the first step, or padding
            return not found.isdisjoint(tensor.operands)
        case Map("where") if all(x.type.size == 1 for x in tensor.operands[1:]):
            return any(known[1:])
        case Map("where"):
            return known[2] and (known[0] or known[1])
    return tensor.primitive in DECISIONS


def _is_no_value(tensor: Tensor) -> bool:
    number = scalar_value(tensor)
    return number is not None and (number == 0 or math.isnan(number))


def fewest_gates(lines: Sequence[UpdateLine], operands: Sequence[Tensor], candidates: Sequence[int]) -> list[int]:
    """Lines among the `candidates`, such that the update is zero wherever they all are. Empty if there are none."""
    gates = list(candidates)
    if not _is_unchanged(lines, operands, gates):
        return []
    for gate in candidates[::-1]:
        if len(gates) > 1 and _is_unchanged(lines, operands, [x for x in gates if x != gate]):
            gates.remove(gate)
    return gates


def _is_unchanged(lines: Sequence[UpdateLine], operands: Sequence[Tensor], zeros: Collection[int]) -> bool:
    """Constant propagation with these lines at zero. A clip changes nothing if the last update has left it in range."""
    values: list[float | str | None] = [UNCHANGED]
    low, high = _range_of(lines, operands)
    for number, line in enumerate(lines, 1):
        if isinstance(line, Leaf):
            values.append(0.0 if number in zeros else scalar_value(operands[line.operand]))
            continue
        function, arguments = line[0], [values[x] for x in line[1]]
        value: float | str | None = None
        match function, *arguments:
            case _ if all(isinstance(x, float) for x in arguments):
                value = Map(function).evaluate(Extents(1, 1), *map(np.array, arguments)).item()
            case ("multiply", 0.0, _) | ("multiply", _, 0.0):
                value = 0.0
            case ("add" | "subtract", x, 0.0) | ("add", 0.0, x) | ("stop_gradient", x):
                value = x
            case ("multiply" | "divide", x, 1.0) | ("multiply", 1.0, x):
                value = x
            case ("where", float(test), a, b):
                value = a if test else b
            case ("maximum", str(), float(bound)) | ("maximum", float(bound), str()) if bound <= low:
                value = UNCHANGED
            case ("minimum", str(), float(bound)) | ("minimum", float(bound), str()) if bound >= high:
                value = UNCHANGED
        values.append(value)
    return values[-1] == UNCHANGED


def _range_of(lines: Sequence[UpdateLine], operands: Sequence[Tensor]) -> tuple[float, float]:
    """Of the last line, by interval arithmetic through `maximum` and `minimum`."""
    ranges = [(-math.inf, math.inf)]
    for line in lines:
        low, high = ranges[0]
        if isinstance(line, Leaf) and (value := scalar_value(operands[line.operand])) is not None:
            low = high = value
        elif not isinstance(line, Leaf) and line[0] in ("maximum", "minimum"):
            low, high = map(max if line[0] == "maximum" else min, *(ranges[x] for x in line[1]))
        ranges.append((low, high))
    return ranges[-1]
