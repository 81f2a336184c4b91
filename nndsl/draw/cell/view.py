"""The `cell` view: a cell's circuit with its equations beneath or, if that would be too large, its block diagram.

A synapse is drawn in the same way, as a cell whose ports are the two ends of its arrow.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import NamedTuple

from nndsl.draw import captions
from nndsl.draw.cell.blocks import BlockDiagram
from nndsl.draw.cell.circuit import Circuit
from nndsl.draw.cell.equations import declarations, equations, port_sums, result_of
from nndsl.draw.cell.schematic import COLOURS, Schematic, circuit_dot
from nndsl.draw.figure import MARGIN, NARROWEST_TITLE, Figure, Graphic, Rectangle, bounds, titled
from nndsl.draw.geometry import Box, Point
from nndsl.draw.text import MINUS, typeset
from nndsl.errors import unknown
from nndsl.graph.ir import Connection, Graph, Layer

WIDEST_CIRCUIT = 1_300  # about a page
FEWEST_BLOCKS = 3  # fewer named values show no structure, so such a cell stays a circuit
MOST_CELLS = 24
MOST_EQUATIONS = 30
SWATCH = 12  # the side of a colour's square in the key
CARRYING = f"the arrow carries pre through w(t{MINUS}1), which starts as its weight"
MEANINGS = {"reduction": "across units or the batch", "random": "random", "learned": "learned"}


class Subject(NamedTuple):
    """A cell to draw, in the first layer that has it. The `preamble` is what stands before its `equations`."""

    layer: Layer
    loops: Sequence[Connection]
    circuit: Circuit
    preamble: list[str]
    equations: list[str]


def cell_figures(graph: Graph, wanted: str | None) -> list[Figure]:
    """A figure for each distinct cell among the layers that `wanted` names or, with None, each that is worth one."""
    distinct = list(islice(_distinct(graph, _named(graph, wanted)), 4 * MOST_CELLS))
    chosen = [subject for subject in distinct if wanted or _is_worth_drawing(subject)] or distinct
    remark = "The network has more cells. Choose one by its layer's name." if len(chosen) > MOST_CELLS else ""
    return [_figure(subject, remark) for subject in chosen[:MOST_CELLS]]


def _named(graph: Graph, wanted: str | None) -> list[Layer]:
    """The layers, and after them the synapses, each as a layer that has the key of its weight for a name."""
    synapses = [Layer(c.weight or c.key, c.synapse, None, c.span) for c in graph.connections if c.synapse]
    layers = [*graph.layers.values(), *synapses]
    if wanted is None:
        return layers
    by_name: dict[str, list[Layer]] = defaultdict(list)
    for layer in layers:
        for name in (layer.cell.name, captions.without_copy_numbers(layer.name), layer.name):
            by_name[name].append(layer)
    if wanted not in by_name:
        raise unknown("cell or layer" if not synapses else "cell, synapse, layer or arrow", wanted, by_name)
    return by_name[wanted]


def _distinct(graph: Graph, layers: Sequence[Layer]) -> Iterator[Subject]:
    loops: dict[str, list[Connection]] = defaultdict(list)
    for connection in graph.connections:
        if connection.source == connection.target and not connection.symmetric:
            loops[connection.target].append(connection)
    written: dict[int, list[str]] = {}  # by the cell's identity, which the layers of a long repeat share
    seen = set()
    for layer in layers:
        if id(layer.cell) not in written:
            written[id(layer.cell)] = list(islice(equations(layer.cell), MOST_EQUATIONS + 1))
        own_loops = [] if _is_synapse(layer) else loops[layer.name]
        preamble = [*declarations(layer), *(port_sums(graph, layer, own_loops) if own_loops else ())]
        if (key := (layer.cell.name, *preamble, *written[id(layer.cell)])) not in seen:
            seen.add(key)
            yield Subject(layer, own_loops, Circuit(layer.cell, own_loops), preamble, written[id(layer.cell)])


def _is_synapse(layer: Layer) -> bool:
    return result_of(layer.cell) != "out"


def _is_worth_drawing(subject: Subject) -> bool:
    """Whether it is more than a lone activation."""
    circuit = subject.circuit
    return bool(circuit.sums or subject.layer.cell.axes) or sum(gate.kind in COLOURS for gate in circuit.gates) > 1


def _figure(subject: Subject, remark: str) -> Figure:
    layer, loops, circuit, preamble, written = subject
    lines = _cut_short([*preamble, *written])
    has_blocks = len(layer.cell.values) >= FEWEST_BLOCKS
    gates = list(Schematic(circuit).graphics()) if circuit.is_whole or not has_blocks else []
    if has_blocks and (not gates or bounds(gates).width > WIDEST_CIRCUIT):
        blocks = BlockDiagram(layer.cell, loops)
        graphics = _with_notes(blocks.graphics(), _cut_short(preamble), blocks.key())
        form, dot, omission = "diagram of its values", list(blocks.diagram.dot()), blocks.omission
    else:
        key = {COLOURS[kind]: text for kind, text in MEANINGS.items() if any(g.kind == kind for g in circuit.gates)}
        if (layer.cell.axes or layer.cell.uses("attend")) and COLOURS["reduction"] in key:
            key[COLOURS["reduction"]] = "across axes" if _is_synapse(layer) else "across axes, steps or the batch"
        graphics = _with_notes(gates, lines, key)
        omission = "" if circuit.is_whole else "Too large to draw whole: some gates are left out."
        form, dot = "circuit of gates", list(circuit_dot(circuit))
    timing = "runs backward: t counts from the end of the sequence" if layer.backward else CARRYING * _is_synapse(layer)
    title = f"{'synapse' if _is_synapse(layer) else 'cell'} {captions.kind(layer)}"
    description = f"The {title}, as a {form}: {'; '.join(lines)}."
    return Figure(titled(graphics, title, remark, omission, timing), title, description, dot)


def _cut_short(lines: list[str]) -> list[str]:
    return [*lines[:MOST_EQUATIONS], "and more"] if len(lines) > MOST_EQUATIONS else lines


def _with_notes(drawing: Sequence[Graphic], lines: Sequence[str], key: Mapping[str, str]) -> list[Graphic]:
    """The drawing, and under it the lines and a key to its colours."""
    body = bounds(drawing)
    text = typeset(*lines, size=14, width=max(body.width, NARROWEST_TITLE))
    corner = Point(body.centre.x - text.width / 2 if lines else body.left, body.bottom + MARGIN)
    graphics = [*drawing, *text.below(corner, "start")]
    corner = corner.moved(0, text.height + SWATCH)
    for colour, meaning in key.items():
        words = typeset(meaning, muted=True)
        graphics.append(Rectangle(Box(*corner, *corner.moved(SWATCH, SWATCH)), colour, 3))
        graphics += words.centred(corner.moved(SWATCH + 5, SWATCH / 2), "start")
        corner = corner.moved(words.width + 3 * SWATCH, 0)
    return graphics
