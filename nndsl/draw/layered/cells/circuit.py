"""A cell's terms as gates joined by wires. Nothing has a place yet."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from nndsl.draw.layered.cells.formulas import (
    ELLIPSIS,
    SYMBOLS,
    Formula,
    applied,
    as_written,
    formula,
    reading,
    unscaled,
    weighed,
)
from nndsl.graph.ir import Cell, Connection
from nndsl.graph.terms import OPERATORS, RANDOM, Apply, Read, Term, walk

MOST_GATES = 80
MOST_OPERANDS = 3
LONGEST_CONSTANT = 28
REDUCTIONS = frozenset({"sum", "mean", "max", "softmax", "batch_mean"})
COMMUTING = ("+", "*", "maximum", "minimum")
LAST_OUT = Read("value", "out", 1)

Kind = Literal["port", "past", "result", "constant", "pointwise", "function", "reduction", "random", "learned"]


@dataclass(eq=False)
class Gate:
    """`tags` label the wires of its operands, and `names` its own. `order_matters` keeps the first on the left."""

    kind: Kind
    text: str
    operands: list[Gate] = field(default_factory=list)
    tags: Sequence[str] = ()
    order_matters: bool = False
    names: list[str] = field(default_factory=list)

    @cached_property
    def upstream(self) -> frozenset[Gate]:
        """Itself, and all that it is worked out from within the step."""
        return frozenset([self]).union(*(operand.upstream for operand in self.operands))


@dataclass(frozen=True)
class Circuit:
    """Each result comes with the gate that reads it soonest afterwards, if any does.

    `sums` stands for the weights that lead to the ports, where these take in the layer's own last output.
    """

    results: Sequence[tuple[Gate, Gate | None]]
    sums: Gate | None
    is_whole: bool

    @cached_property
    def gates(self) -> list[Gate]:
        found: dict[Gate, None] = {}

        def visit(gate: Gate) -> None:
            if gate not in found:
                for operand in gate.operands:
                    visit(operand)
                found[gate] = None

        for root in [*(result for result, _ in self.results), *([self.sums] if self.sums else [])]:
            visit(root)
        return list(found)


def is_main_loop(loop: Connection) -> bool:
    return (loop.value, loop.delay) == (LAST_OUT.name, LAST_OUT.delay) and loop.style.weighted


def circuit_of(cell: Cell, loops: Sequence[Connection]) -> Circuit:
    """`loops` are the layer's arrows to itself."""
    builder = _Builder(cell, [loop for loop in loops if not is_main_loop(loop) and isinstance(loop.delay, int)])
    reads = [part for part in cell.parts if isinstance(part, Read) and part.kind == "value"]
    reads += [Read("value", loop.value, 1 if loop.delay else 0) for loop in loops]
    used, kept = {read.name for read in reads}, {read.name for read in reads if read.delay}
    names = [name for name in cell.values if name in kept - {"out"}] + ["out"]
    names += [name for name in cell.values if name not in used | {"out"}]
    terms: list[tuple[str, Term]] = [(name, Read("value", name)) for name in names]
    terms += [("penalty", penalty) for penalty in cell.penalties]
    results = []
    for name, term in terms:
        if name == "out" or builder.has_room():
            results.append((Gate("result", name + "(t)" * (name in kept), [builder.gate(term)]), name))
    for result, name in results:
        result.operands[0].names[:] = [other for other in result.operands[0].names if other != name]
    has_sums = any(map(is_main_loop, loops)) and any(gate.kind == "port" for gate in builder.made.values())
    sums = Gate("function", "weighted sums", [builder.gate(LAST_OUT)]) if has_sums else None
    pasts = [
        (read.delay, read.name, gate) for read, gate in builder.made.items() if isinstance(read, Read) and read.delay
    ]
    nearest = {name: gate for _, name, gate in sorted(pasts, key=lambda past: -past[0])}
    paired = [(result, nearest.get(name)) for result, name in results]
    return Circuit(paired, sums, builder.is_whole)


class _Builder:
    """Equal work on equal operands is one gate, unless it draws a random number."""

    def __init__(self, cell: Cell, loops: Sequence[Connection]) -> None:
        self.cell, self.loops = cell, loops
        self.made: dict[Term, Gate] = {}
        self.alike: dict[tuple[str, tuple[Gate, ...]], Gate] = {}
        self.room, self.is_whole = MOST_GATES, True

    def has_room(self) -> bool:
        self.room -= 1
        self.is_whole &= self.room >= 0
        return self.is_whole

    def gate(self, term: Term) -> Gate:
        term = unscaled(term)
        if _is_constant(term):
            return Gate("learned" if _learns(term) else "constant", formula(term).text)
        if term not in self.made:
            assert not isinstance(term, float)
            self.made[term] = self._read(term) if isinstance(term, Read) else self._apply(term)
        return self.made[term]

    def _read(self, read: Read) -> Gate:
        if read.delay:
            return Gate("past", reading(read))
        if read.kind != "value":
            loops = [loop for loop in self.loops if read.name in loop.ports and read.kind != "feed"]
            self.is_whole &= len(loops) < MOST_OPERANDS
            loops = loops[: MOST_OPERANDS - 1]
            sources = [self.gate(Read("value", loop.value, int(loop.delay))) for loop in loops]
            return Gate("port", reading(read), sources, [weighed(loop, "U", "") for loop in loops])
        if not self.has_room():
            return Gate("constant", read.name)
        gate = self.gate(self.cell.values[read.name])
        if read.name in self.cell.running:
            gate = Gate("learned", "running", [gate])
        gate.names.append(read.name)
        return gate

    def _apply(self, term: Apply) -> Gate:
        if not self.has_room():
            return Gate("constant", ELLIPSIS)
        call = as_written(term)
        if sum(not _is_constant(argument) for argument in call.arguments) > MOST_OPERANDS:
            call = term
        wired = [n for n, argument in enumerate(call.arguments) if not _is_constant(argument)]
        operands = [self.gate(call.arguments[n]) for n in wired]
        text, tags = _face(call, wired) if wired else (formula(term).text, ())
        gate = Gate(_kind(term, call, wired), text, operands, tags, call.function not in COMMUTING)
        return gate if gate.kind == "random" else self.alike.setdefault((text, tuple(operands)), gate)


def _face(call: Apply, wired: Sequence[int]) -> tuple[str, Sequence[str]]:
    """The words on a gate, which hold its constants; and the marks by which these words name its wires."""
    symbol = SYMBOLS.get(call.function, call.function)
    is_plain = len(wired) == 1 or call.function in OPERATORS or call.function in COMMUTING
    if len(wired) == len(call.arguments) and is_plain:
        return symbol.replace("/", "\N{DIVISION SIGN}"), ()
    marks = dict(zip(wired, ("#1", "#2", "#3") if len(wired) > 1 else "\N{MIDDLE DOT}", strict=False))
    if call.function in OPERATORS:
        if call.function in ("+", "*"):
            constant = formula(call.arguments[1 - wired[0]])
            return f"{symbol} {constant.within(2 if call.function == '*' else 1)}", ()
        if (call.function, call.arguments[1]) == ("^", 2):
            return "square", ()
        marks = {wired[0]: ""}
    arguments = [Formula(marks[n]) if n in marks else formula(a) for n, a in enumerate(call.arguments)]
    text = applied(call.function, arguments).text.strip()
    if call.function == "/":
        text = f"\N{DIVISION SIGN}{text[1:]}" if wired[0] == 0 else f"{text[:-1]}\N{DIVISION SIGN}"
    return text, list(marks.values()) if len(wired) > 1 else ()


def _kind(term: Apply, call: Apply, wired: Sequence[int]) -> Kind:
    outside = set(walk(call.arguments))
    functions = {part.function for part in walk([term]) if isinstance(part, Apply) and part not in outside}
    if functions & RANDOM:
        return "random"
    if any(_learns(argument) for n, argument in enumerate(call.arguments) if n not in wired):
        return "learned"
    return "reduction" if functions & REDUCTIONS else "pointwise" if call.function in OPERATORS else "function"


def _is_constant(term: Term) -> bool:
    """Whether it is short, and needs no wire: it is made of numbers, `param` values and names such as `time`."""
    for part in walk([term]):
        if part.function in RANDOM | REDUCTIONS if isinstance(part, Apply) else part.kind not in ("param", "context"):
            return False
    return not isinstance(term, Apply) or len(formula(term).text) <= LONGEST_CONSTANT


def _learns(term: Term) -> bool:
    return any(isinstance(part, Read) and part.kind == "param" for part in walk([term]))
