"""A large cell as a block diagram: a card for each port and named value, and an arrow for each use of one."""

from collections.abc import Iterator, Sequence
from itertools import islice

import networkx as nx

from nndsl.draw.cell.equations import axes_label, result_of, start
from nndsl.draw.cell.formulas import broken, formula, weighed
from nndsl.draw.figure import Graphic, Stroke
from nndsl.draw.layered.compound import lay_out
from nndsl.draw.layered.diagram import Card, Connector, Diagram
from nndsl.draw.text import typeset
from nndsl.graph.expressions import Read, Term, walk
from nndsl.graph.ir import Cell, Connection

MOST_BLOCKS = 80
WIDEST_FORMULA = 400
MEANINGS = {"blue": "kept for later steps", "orange": "the result"}


class BlockDiagram:
    """Each card holds its value's equation. An arrow that is dashed brings a value from an earlier step."""

    def __init__(self, cell: Cell, loops: Sequence[Connection]) -> None:
        self.cell = cell
        # The space keeps a penalty's key apart from the names of values.
        self.terms = {**cell.values, **{f"penalty {number}": term for number, term in enumerate(cell.penalties)}}
        connectors = list(dict.fromkeys(self._connectors(loops)))
        self.kept = {c.source for c in connectors if c.stroke.delayed}
        keys = [*cell.ports, *self.terms]
        out = result_of(cell)
        uses = nx.DiGraph([(out, out), *((c.target, c.source) for c in connectors)])
        shown = set(islice(dict.fromkeys([*nx.bfs_tree(uses, out), *keys]), MOST_BLOCKS))
        cards = {key: self._card(key) for key in keys if key in shown}
        self.diagram = Diagram(cards, [c for c in connectors if {c.source, c.target} <= shown], {}, usual_width=0)
        missing = len(keys) - len(cards)
        self.omission = f"Too large to draw whole. Ports and values left out: {missing:,}." if missing else ""

    def _connectors(self, loops: Sequence[Connection]) -> Iterator[Connector]:
        for key, term in self.terms.items():
            yield from (Connector(read.name, key, (), Stroke(bool(read.delay))) for read in _signals(term))
        for loop in loops:
            if len(loop.ports) == 1:  # one that reaches them all would hide the rest, so only the lines beneath give it
                stroke = Stroke(bool(loop.delay), loop.fixed)
                yield Connector(loop.value, loop.ports[0], (weighed(loop, "U", ""),), stroke)

    def _card(self, key: str) -> Card:
        cell = self.cell
        name = key + axes_label(cell, key) if key in cell.axes_of else "penalty"
        text = typeset(f"running {name}" if key in cell.running else name, size=13, width=WIDEST_FORMULA, bold=True)
        if key in self.terms:
            text += typeset(*broken(formula(self.terms[key]).text, WIDEST_FORMULA), width=WIDEST_FORMULA)
        text += typeset(start(cell, key), width=WIDEST_FORMULA, muted=True)
        colour = "orange" if key == result_of(cell) else "blue" if key in self.kept else "yellow"
        return Card(text, colour if key in self.terms else None)

    def graphics(self) -> list[Graphic]:
        return list(self.diagram.graphics(lay_out(self.diagram, {})))

    def key(self) -> dict[str, str]:
        """The meanings of the colours in use."""
        colours = {card.colour for card in self.diagram.cards.values()}
        return {colour: meaning for colour, meaning in MEANINGS.items() if colour in colours}


def _signals(term: Term) -> Iterator[Read]:
    return (part for part in walk([term]) if isinstance(part, Read) and part.is_signal)
