"""A cell's terms as gates joined by wires. Nothing has a place yet."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal

from nndsl.draw.cell import formulas
from nndsl.draw.cell.equations import axes_label, result_of
from nndsl.draw.cell.formulas import Formula, formula
from nndsl.graph.expressions import OPERATORS, RANDOM, Apply, Read, Term, walk
from nndsl.graph.ir import Cell, Connection

MOST_GATES = 80
MOST_OPERANDS = 3
LONGEST_CONSTANT = 28  # letters of a constant expression that is written on its gate
REDUCTIONS = frozenset({"sum", "mean", "max", "product", "softmax", "attend", "batch_mean"})
COMMUTING = ("+", "*", "maximum", "minimum")

GateKind = Literal["port", "past", "result", "constant", "pointwise", "function", "reduction", "random", "learned"]


@dataclass(eq=False)
class Gate:
    """`tags` label the wires of its operands, and `names` its own. `order_matters` keeps the first on the left."""

    kind: GateKind
    text: str
    operands: list[Gate] = field(default_factory=list)
    tags: Sequence[str] = ()
    order_matters: bool = False
    names: list[str] = field(default_factory=list)
    axes: str = ""  # of a port, a past value or a result

    @cached_property
    def upstream(self) -> frozenset[Gate]:
        """Its fan-in cone: itself, and all gates that it depends on within the step."""
        return frozenset([self]).union(*(operand.upstream for operand in self.operands))


class Circuit:
    """The gates of a cell, given the layer's arrows to itself. `gates` has each after its operands.

    Each of the `results` comes with the gate that reads it soonest afterwards, if any does. `sums` stands for the
    weights that lead to the ports, where these take in the layer's own last output.
    """

    def __init__(self, cell: Cell, loops: Sequence[Connection]) -> None:
        self.cell = cell
        steady = [loop for loop in loops if isinstance(loop.delay, int) and not loop.pair_delays]
        main_loops = [c for c in steady if (c.value, c.delay) == ("out", 1) and c.style.weighted]
        self.other_loops = [loop for loop in steady if loop not in main_loops]
        self.made: dict[Term, Gate] = {}
        self.shared: dict[tuple[str, tuple[Gate, ...]], Gate] = {}  # common subexpressions, by face and operands
        self.room = MOST_GATES
        self.is_whole = True
        results = self._results(loops)
        has_sums = main_loops and any(gate.kind == "port" for gate in self.made.values())
        self.sums = Gate("function", "weighted sums", [self._gate(Read("value", "out", 1))]) if has_sums else None
        pasts = [read for read in self.made if isinstance(read, Read) and read.delay]
        nearest = {read.name: self.made[read] for read in sorted(pasts, key=lambda read: -read.delay)}
        self.results = {result: nearest.get(name) for result, name in results.items()}
        self.gates: dict[Gate, None] = {}
        for root in filter(None, [*results, self.sums]):
            self._list(root)

    def _list(self, gate: Gate) -> None:
        """Adds a gate to `gates` in post-order."""
        if gate not in self.gates:
            for operand in gate.operands:
                self._list(operand)
            self.gates[gate] = None

    def _results(self, loops: Sequence[Connection]) -> dict[Gate, str]:
        """What leaves at the right side: the values that later steps read, `out`, unused values, and penalties."""
        reads = [(part.name, part.delay) for part in self.cell.parts if isinstance(part, Read) and part.kind == "value"]
        out = result_of(self.cell)
        used = {name for name, _ in reads} | {loop.value for loop in loops} | {out}
        kept = {name for name, delay in reads if delay} | {loop.value for loop in loops if loop.delay}
        names = [name for name in self.cell.values if name in kept - {out}]
        names += [out, *(name for name in self.cell.values if name not in used)]
        terms = [(name, Read("value", name)) for name in names] + [("penalty", term) for term in self.cell.penalties]
        results = {}
        for name, term in terms:
            if name == out or self._has_room():
                axes = axes_label(self.cell, name) if name in self.cell.values else ""
                results[Gate("result", f"{name}(t)" if name in kept else name, [self._gate(term)], axes=axes)] = name
        for result, name in results.items():  # the result shows that name, so its wire need not
            result.operands[0].names[:] = [other for other in result.operands[0].names if other != name + result.axes]
        return results

    def _has_room(self) -> bool:
        """Spends one gate of the limit. Once that is used up, the circuit is no longer whole."""
        self.room -= 1
        self.is_whole &= self.room >= 0
        return self.is_whole

    def _gate(self, term: Term) -> Gate:
        term = formulas.unscaled(term)
        if _is_constant(term):
            return Gate("learned" if _learns(term, self.cell) else "constant", formula(term).text)
        if term not in self.made:
            assert not isinstance(term, float)
            self.made[term] = self._read(term) if isinstance(term, Read) else self._apply(term)
        return self.made[term]

    def _read(self, read: Read) -> Gate:
        axes = axes_label(self.cell, read.name)
        if read.delay:
            return Gate("past", formulas.reading(read), axes=axes)
        if read.kind != "value":
            loops = [loop for loop in self.other_loops if read.name in loop.ports and read.kind != "feed"]
            self.is_whole &= len(loops) < MOST_OPERANDS
            loops = loops[: MOST_OPERANDS - 1]
            sources = [self._gate(Read("value", loop.value, int(loop.delay))) for loop in loops]
            tags = [formulas.weighed(loop, "U", "") for loop in loops]
            return Gate("port", formulas.reading(read), sources, tags, axes=axes)
        if not self._has_room():
            return Gate("constant", read.name)
        gate = self._gate(self.cell.values[read.name])
        if read.name in self.cell.running:
            gate = Gate("learned", "running", [gate])
        gate.names.append(read.name + axes)
        return gate

    def _apply(self, term: Apply) -> Gate:
        """A gate for a call, with common subexpressions shared, unless they draw a random number."""
        if not self._has_room():
            return Gate("constant", formulas.ELLIPSIS)
        call = term.written or term
        if sum(not _is_constant(argument) for argument in call.arguments) > MOST_OPERANDS:
            call = term
        wired = [n for n, argument in enumerate(call.arguments) if not _is_constant(argument)]
        del wired[MOST_OPERANDS:]  # of an index along many axes, the rest are written on its gate
        operands = [self._gate(call.arguments[n]) for n in wired]
        text, tags = _face(call, wired) if wired else (formula(term).text, ())
        gate = Gate(_kind(term, call, wired, self.cell), text, operands, tags, call.function not in COMMUTING)
        return gate if gate.kind == "random" else self.shared.setdefault((text, tuple(operands)), gate)


def _face(call: Apply, wired: Sequence[int]) -> tuple[str, Sequence[str]]:
    """The words on a gate, which hold its constants; and the marks by which these words name its wires."""
    symbol = formulas.SYMBOLS.get(call.function, call.function)
    has_axes = call.axes and call.function not in RANDOM
    is_plain = len(wired) == 1 or call.function in OPERATORS or call.function in COMMUTING
    if len(wired) == len(call.arguments) and is_plain and not has_axes:
        return symbol.replace("/", "\N{DIVISION SIGN}"), ()
    marks = dict(zip(wired, ("#1", "#2", "#3") if len(wired) > 1 else "\N{MIDDLE DOT}", strict=False))
    if call.function in OPERATORS:
        if call.function in ("+", "*"):
            constant = formula(call.arguments[1 - wired[0]])
            return f"{symbol} {constant.within(formulas.PRECEDENCE[call.function])}", ()
        if (call.function, call.arguments[1]) == ("^", 2):
            return "square", ()
        marks = {wired[0]: ""}
    arguments = [Formula(marks[n]) if n in marks else formula(a) for n, a in enumerate(call.arguments)]
    text = formulas.applied(call, arguments).text.strip()
    if call.function == "/":
        text = f"\N{DIVISION SIGN}{text[1:]}" if wired[0] == 0 else f"{text[:-1]}\N{DIVISION SIGN}"
    return text, list(marks.values()) if len(wired) > 1 else ()


def _kind(term: Apply, call: Apply, wired: Sequence[int], cell: Cell) -> GateKind:
    """A call to a user's function is one gate, which takes its kind from what the function's body does."""
    outside = set(walk(call.arguments))
    functions = {part.function for part in walk([term]) if isinstance(part, Apply) and part not in outside}
    if functions & RANDOM:
        return "random"
    if any(_learns(argument, cell) for n, argument in enumerate(call.arguments) if n not in wired):
        return "learned"
    return "reduction" if functions & REDUCTIONS else "pointwise" if call.function in OPERATORS else "function"


def _is_constant(term: Term) -> bool:
    """Whether it is short, and needs no wire: it is made of numbers, `param` values, axes and names such as `time`."""
    for part in walk([term]):
        if part.function in RANDOM | REDUCTIONS if isinstance(part, Apply) else part.is_signal:
            return False
    return not isinstance(term, Apply) or len(formula(term).text) <= LONGEST_CONSTANT


def _learns(term: Term, cell: Cell) -> bool:
    return any(isinstance(x, Read) and x.kind == "param" and x.name not in cell.fixed for x in walk([term]))
