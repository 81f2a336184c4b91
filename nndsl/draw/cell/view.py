"""The `cell` view: a cell's circuit, with its equations beneath."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice

from nndsl.draw import captions
from nndsl.draw.cell.circuit import Circuit
from nndsl.draw.cell.formulas import formula, reading, weighed
from nndsl.draw.cell.schematic import COLOURS, Schematic, circuit_dot
from nndsl.draw.figure import MARGIN, NARROWEST_TITLE, Figure, Rectangle, bounds, titled
from nndsl.draw.geometry import Box, Point
from nndsl.draw.text import MINUS, typeset
from nndsl.errors import unknown
from nndsl.graph.expressions import Read
from nndsl.graph.ir import Connection, Graph, Layer

MOST_CELLS = 24
MOST_EQUATIONS = 30
SWATCH = 12  # the side of a colour's square in the key
MEANINGS = {"reduction": "across units or the batch", "random": "random", "learned": "learned"}


def cell_figures(graph: Graph, wanted: str | None) -> list[Figure]:
    """A figure for each distinct cell among the layers that `wanted` names or, with None, each that is worth one."""
    distinct = list(islice(_distinct(graph, _named(graph, wanted)), 4 * MOST_CELLS))
    chosen = [entry for entry in distinct if wanted or _is_worth_drawing(entry[1])] or distinct
    remark = "The network has more cells. Choose one by its layer's name." if len(chosen) > MOST_CELLS else ""
    return [_figure(*entry, remark) for entry in chosen[:MOST_CELLS]]


def _named(graph: Graph, wanted: str | None) -> list[Layer]:
    if wanted is None:
        return list(graph.layers.values())
    by_name: dict[str, list[Layer]] = defaultdict(list)
    for layer in graph.layers.values():
        for name in (layer.cell.name, captions.without_copy_numbers(layer.name), layer.name):
            by_name[name].append(layer)
    if wanted not in by_name:
        raise unknown("cell or layer", wanted, by_name)
    return by_name[wanted]


def _distinct(graph: Graph, layers: Sequence[Layer]) -> Iterator[tuple[Layer, Circuit, list[str]]]:
    loops: dict[str, list[Connection]] = defaultdict(list)
    for connection in graph.connections:
        if connection.source == connection.target and not connection.symmetric:
            loops[connection.target].append(connection)
    written: dict[int, list[str]] = {}  # by the cell's identity, which the layers of a long repeat share
    seen = set()
    for layer in layers:
        if id(layer.cell) not in written:
            written[id(layer.cell)] = list(islice(_equations(layer), MOST_EQUATIONS + 1))
        sums = _sums(graph, layer, loops[layer.name]) if loops[layer.name] else ()
        equations = [*sums, *written[id(layer.cell)]]
        if (key := (layer.cell.name, *equations)) not in seen:
            seen.add(key)
            yield layer, Circuit(layer.cell, loops[layer.name]), equations


def _is_worth_drawing(circuit: Circuit) -> bool:
    """Whether it is more than a lone activation."""
    return bool(circuit.sums) or sum(gate.kind in COLOURS for gate in circuit.gates) > 1


def _figure(layer: Layer, circuit: Circuit, equations: list[str], remark: str) -> Figure:
    graphics = list(Schematic(circuit).graphics())
    body = bounds(graphics)
    lines = [*equations[:MOST_EQUATIONS], "and more"] if len(equations) > MOST_EQUATIONS else equations
    text = typeset(*lines, size=14, width=max(body.width, NARROWEST_TITLE))
    corner = Point(body.centre.x - text.width / 2, body.bottom + MARGIN)
    graphics += text.below(corner, "start")
    corner = corner.moved(0, text.height + SWATCH)
    for kind, meaning in MEANINGS.items():
        if any(gate.kind == kind for gate in circuit.gates):
            key = typeset(meaning, muted=True)
            graphics.append(Rectangle(Box(*corner, *corner.moved(SWATCH, SWATCH)), COLOURS[kind], 3))
            graphics += key.centred(corner.moved(SWATCH + 5, SWATCH / 2), "start")
            corner = corner.moved(key.width + 3 * SWATCH, 0)
    omission = "" if circuit.is_whole else "Too large to draw whole: some gates are left out."
    direction = "runs backward: t counts from the end of the sequence" if layer.backward else ""
    title = f"cell {captions.kind(layer)}"
    description = f"The {title}, as a circuit of gates: {'; '.join(lines)}."
    return Figure(titled(graphics, title, remark, omission, direction), title, description, list(circuit_dot(circuit)))


def _sums(graph: Graph, layer: Layer, loops: Sequence[Connection]) -> Iterator[str]:
    """The equations of the weighted sums that reach the ports of a layer with a loop."""
    cell = layer.cell
    feeds = [c for c in graph.arriving(layer.name) if c.source != c.target]
    split = {part.name for part in cell.parts if isinstance(part, Read) and part.kind in ("feed", "loop")}
    ports: dict[str, list[str]] = defaultdict(list)
    for port in cell.ports:
        feed = [weighed(c, "W", "input") for c in feeds if port in c.ports]
        loop = [weighed(c, "U", _source(c)) for c in loops if port in c.ports]
        is_weighted = any(c.style.weighted and c.style.biased for c in (*feeds, *loops) if port in c.ports)
        offset = ["bias"] if layer.bias or (layer.bias is None and is_weighted) else []
        sums = {f"{port}.feed": feed + offset, f"{port}.loop": loop} if port in split else {port: feed + loop + offset}
        for name, terms in sums.items():
            ports[" + ".join(captions.abridged(terms)) or "0"].append(name)
    yield from (f"{', '.join(names)} = {total}" for total, names in ports.items())


def _source(loop: Connection) -> str:
    if isinstance(loop.delay, str):
        return f"{loop.value}(t{MINUS}{captions.own_name(loop.delay)})"
    return reading(Read("value", loop.value, loop.delay))


def _equations(layer: Layer) -> Iterator[str]:
    cell = layer.cell
    for name, term in cell.values.items():
        start = f", starting at {formula(cell.starts[name]).text}" if name in cell.starts else ""
        yield f"{'running ' if name in cell.running else ''}{name} = {formula(term).text}{start}"
    yield from (f"penalty = {formula(term).text}" for term in cell.penalties)
