"""A cell in words: its axes, params and equations, and the weighted sums that reach its ports."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from nndsl.draw import captions
from nndsl.draw.cell.formulas import formula, number, weighed
from nndsl.draw.text import MINUS
from nndsl.graph.axes import show_axes
from nndsl.graph.expressions import PAIR_SIZES, UNIT, WEIGHT, Read
from nndsl.graph.ir import Cell, Connection, Graph, Init, Layer


def result_of(cell: Cell) -> str:
    """A synapse has `w` where a cell has `out`."""
    return "out" if "out" in cell.values else WEIGHT


def axes_label(cell: Cell, name: str) -> str:
    """Such as "[head, key]". Empty in a cell that has one of everything for each unit."""
    return show_axes(cell.axes_of[name]) if _has_axes(cell) else ""


def _has_axes(cell: Cell) -> bool:
    return bool(cell.axes) or any(cell.public_axes(name) != (UNIT,) for name in cell.axes_of)


def declarations(layer: Layer) -> Iterator[str]:
    """What is not one for each unit, not trained, or not on the layer's clock."""
    cell = layer.cell
    units = layer.shape[0] if layer.shape else None
    sizes = {name: float(length) for name, length in cell.axis_lengths(units).items()} if units else cell.axes
    sizes = {name: size for name, size in sizes.items() if size != PAIR_SIZES.get(name)}
    if sizes and _has_axes(cell):
        yield "axes " + ", ".join(f"{name} = {formula(size).text}" for name, size in sizes.items())
    for name, init in cell.params.items():
        if name in cell.fixed:
            yield f"fixed param {name}{axes_label(cell, name)} = {_initializer(init)}"
        elif _has_axes(cell):
            yield f"param {name}{axes_label(cell, name)}, starting at {_initializer(init)}"
    yield from captions.other_clocks(layer)


def _initializer(init: Init) -> str:
    if init.term is not None:
        return formula(init.term).text
    numbers = ", ".join(number(value).text for value in init.numbers)
    return numbers if init.scheme == "constant" else f"{init.scheme}({numbers})" if numbers else init.scheme


def start(cell: Cell, name: str) -> str:
    return f"starting at {formula(cell.starts[name]).text}" if name in cell.starts else ""


def equations(cell: Cell) -> Iterator[str]:
    for name, term in cell.values.items():
        left = f"{'running ' if name in cell.running else ''}{name}{axes_label(cell, name)}"
        yield captions.joined(", ", f"{left} = {formula(term).text}", start(cell, name))
    yield from (f"{port}, {start(cell, port)}" for port in cell.ports if port in cell.starts)
    yield from (f"penalty = {formula(term).text}" for term in cell.penalties)


def port_sums(graph: Graph, layer: Layer, loops: Sequence[Connection]) -> Iterator[str]:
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
    return f"{loop.value}(t{MINUS}{'delay' if loop.pair_delays else captions.lag(loop)})" if loop.delay else loop.value
