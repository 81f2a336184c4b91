"""How a layer is shown as units: how many, in what formation, with what look, and with what caption."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Literal

from nndsl.draw import captions
from nndsl.draw.figure import PITCH, Stroke, Unit
from nndsl.draw.geometry import Point
from nndsl.draw.outline import Outline
from nndsl.draw.text import TIMES, Paragraph, typeset
from nndsl.graph.ir import Block, Layer
from nndsl.graph.rules import RULES
from nndsl.graph.styles import Attention, Distance, Random, ToSequence

MOST_UNITS = 8
ALWAYS_IN_FULL = 4  # a layer of at most so many units shows them all
USUAL_UNITS = 3  # stands in for a size that the data decides, and for a long side of a map
USUAL_LENGTH = 32  # stands in for an axis whose length the data decides
GRID_PITCH = 96
# A reservoir's seven units, with room enough for edges to pass between them.
HEXAGON = [Point(100 * x, 58 * y) for x, y in ((0, -2), (-1, -1), (1, -1), (0, 0), (-1, 1), (1, 1), (0, 2))]
MOST_NOTES = 6  # lines under a layer's name and size
TOLD_BY_LOOK = frozenset(
    "input backfed noisy noise hidden binary gaussian spiking output recurrent lstm gru kernel pool".split()  # noqa: SIM905
)
SUMMARIES = {"last": "last step", "average": "averaged"}

caption = partial(typeset, size=13, width=150)


def true_count(layer: Layer) -> int | None:
    return None if layer.shape is None or None in layer.shape else math.prod(layer.sizes)


def is_small(layers: Mapping[str, Layer]) -> bool:
    """Whether every unit of every layer can be drawn."""
    return all((true_count(layer) or math.inf) <= MOST_UNITS for layer in layers.values())


def drawn_counts(layers: Mapping[str, Layer]) -> dict[str, int]:
    """How many units stand for each layer. It goes by the rank of their sizes, so a larger one never gets fewer."""
    if is_small(layers):
        return {name: math.prod(layer.sizes) for name, layer in layers.items()}
    sizes = _sizes(layers)
    large = sorted({size for size in sizes.values() if size[0] > ALWAYS_IN_FULL})
    small = [values for values, _ in sizes.values() if values <= ALWAYS_IN_FULL]
    # With few sizes to tell apart, there is room to make more of the difference.
    fewest = 1 + max([USUAL_UNITS if small and len(large) == 1 else USUAL_UNITS - 1, *small])
    step = 2 if len(large) == 2 and not small else min(1, (MOST_UNITS - fewest) / max(1, len(large) - 1))
    reduced = {size: round(fewest + rank * step) for rank, size in enumerate(large)}
    counts = {name: reduced.get(size, size[0]) for name, size in sizes.items()}
    return {name: int(min(count, true_count(layers[name]) or sizes[name][0])) for name, count in counts.items()}


def _sizes(layers: Mapping[str, Layer]) -> dict[str, tuple[float, int]]:
    """For each layer, its number of values and then of positions in an image, to rank it by.

    An image's units are its positions, as it is these that a window joins: so it narrows as it is pooled. Against a
    flat layer it counts as the largest of the images with no more positions.
    """
    values = _likely_values(layers)
    positions = {name: _product(layer.shape[1:]) if layer.shape else 1 for name, layer in layers.items()}
    largest: dict[int, float] = {}
    so_far = 0.0
    for count, size in sorted((count, values[name]) for name, count in positions.items() if count > 1):
        largest[count] = so_far = max(so_far, size)
    return {name: (largest.get(count, values[name]), count) for name, count in positions.items()}


def _likely_values(layers: Mapping[str, Layer]) -> dict[str, float]:
    """Guesses the sizes that the data decides. An autoencoder's ends are wider than its code, unless that is sparse."""
    is_sparse = any(layer.cell.penalties and layer.cell.uses("batch_mean") for layer in layers.values())
    guesses: dict[str, float] = {name: 1 for name, layer in layers.items() if layer.cell.encoding == "index"}
    for name, layer in layers.items():
        if copied := _copied_input(layer, layers):
            guesses[name] = guesses[copied] = ALWAYS_IN_FULL + 0.5 if is_sparse else math.inf
    known = {name: _product(layer.shape) for name, layer in layers.items() if layer.shape}
    return dict.fromkeys(layers, USUAL_UNITS) | guesses | known


def _product(sizes: Iterable[int | None]) -> int:
    return math.prod(size or USUAL_LENGTH for size in sizes)


def _copied_input(layer: Layer, layers: Mapping[str, Layer]) -> str | None:
    """The input that this output is trained to match, if there is one."""
    wanted = layers.get(layer.target.layer) if layer.target and not layer.target.ahead else None
    return wanted.name if wanted and wanted.is_input else None


@dataclass(frozen=True)
class Formation:
    """Where a layer's units stand: `offsets` are from its middle, row by row.

    One that `is_meshed` has edges among its own units. On a map these are the `lattice` of neighbours.
    """

    kind: Literal["column", "reservoir", "grid"]
    offsets: Sequence[Point]
    is_meshed: bool = False
    lattice: Sequence[tuple[int, int]] = ()

    @cached_property
    def half_width(self) -> float:
        return max(point.x for point in self.offsets)

    @property
    def half_height(self) -> float:
        return self.offsets[-1].y

    def facing(self, side: int) -> list[int]:
        """The units on its left (-1) or its right (1)."""
        return [number for number, point in enumerate(self.offsets) if point.x == side * self.half_width]

    def reached(self, side: int) -> list[int]:
        """The units that edges from that side are drawn to. Inside a mesh they would hide its own edges."""
        if side and self.kind == "grid":
            return self.facing(side)
        return [number for number, point in enumerate(self.offsets) if side * point.x >= 0 or not self.is_meshed]


def formations(outline: Outline) -> dict[str, Formation]:
    special = {name: found for name in outline.layers if (found := _map(outline, name) or _reservoir(outline, name))}
    counts = drawn_counts({name: layer for name, layer in outline.layers.items() if name not in special})
    columns = {count: Formation("column", _grid(count, 1, PITCH)) for count in set(counts.values())}
    return {name: special.get(name) or columns[counts[name]] for name in outline.layers}


def _reservoir(outline: Outline, name: str) -> Formation | None:
    """A large layer that is joined to itself at random, or that only fixed random arrows reach."""
    layer = outline.layers[name]
    random = [link for link in outline.arriving[name] if isinstance(link.style, Random)]
    is_meshed = any(link.is_loop for link in random)
    is_projection = not layer.is_output and 0 < sum(link.stroke.fixed for link in random) == len(outline.arriving[name])
    is_large = (true_count(layer) or 0) > MOST_UNITS
    return Formation("reservoir", HEXAGON, is_meshed) if is_large and (is_meshed or is_projection) else None


def _map(outline: Outline, name: str) -> Formation | None:
    """A self-organizing map: a layer of centres that a topographic rule trains."""
    layer = outline.layers[name]
    lines = (line for line in outline.graph.train_lines if RULES[line.rule].topographic)
    has_centres = any(isinstance(link.style, Distance) for link in outline.arriving[name])
    if not (has_centres and true_count(layer) and any(line.covers(name) for line in lines)):
        return None
    most = ALWAYS_IN_FULL if len(layer.sizes) > 1 else MOST_UNITS
    rows, columns = (size if size <= most else USUAL_UNITS for size in (*layer.sizes, 1)[:2])
    across = [(unit, unit + 1) for unit in range(rows * columns) if (unit + 1) % columns]
    down = [(unit, unit + columns) for unit in range((rows - 1) * columns)]
    return Formation("grid", _grid(rows, columns, GRID_PITCH), is_meshed=True, lattice=across + down)


def _grid(rows: int, columns: int, pitch: float) -> list[Point]:
    xs = [(column - (columns - 1) / 2) * pitch for column in range(columns)]
    return [Point(x, (row - (rows - 1) / 2) * pitch) for row in range(rows) for x in xs]


def units_of(outline: Outline, name: str, centres: Sequence[Point]) -> list[Unit]:
    layer = outline.layers[name]
    colour = "green" if outline.is_inner_end(name) else layer.cell.colour
    mark = layer.cell.mark or ("circle" if _copied_input(layer, outline.layers) else None)
    return [Unit(name, centre, colour, mark, loop_of(outline, name), cell=layer.cell.name) for centre in centres]


def loop_of(outline: Outline, name: str) -> Stroke | None:
    """The stroke of a layer's loop, if any: never dashed, as a loop implies a delay, and grey if all fixed.

    A random one is drawn as edges. That, or a cell's own `@`, adds a loop only to a cell that is drawn as recurrent.
    """
    links = [link for link in outline.arriving[name] if link.is_loop and link.stroke.delayed]
    if outline.layers[name].cell.colour != "blue":
        links = [link for link in links if not isinstance(link.style, Random)]
    elif outline.hidden_memory(name):
        return Stroke()
    synapse = max((link.stroke.synapse for link in links), default="")
    return Stroke(fixed=all(link.stroke.fixed for link in links), synapse=synapse) if links else None


def layer_caption(outline: Outline, name: str) -> Paragraph:
    """A layer's name and size, and what neither its look nor its edges can tell."""
    layer = outline.layers[name]
    notes = ["attention" for link in outline.arriving[name] if isinstance(link.style, Attention)]
    if layer.cell.name not in TOLD_BY_LOOK and layer.cell.name != layer.own_name:
        notes.append(layer.cell.name)
    if layer.cell.uses("attend"):
        notes.append("attention")
    if any(isinstance(link.through or link.style, ToSequence) for link in outline.arriving[name]):
        notes.append("positions as steps")
    if clock := captions.clock(layer, outline.graph):
        notes.append(clock)
    if layer.backward:
        notes.append("backward")
    for link in outline.arriving[name]:
        delay = f"({captions.lag(link.connection)})" if link.connection.pair_delays else link.connection.delay
        if link.stroke.synapse or (delay and not link.is_side_input and not (link.is_loop and delay == 1)):
            source = captions.own_name(link.source) + (f"@{delay}" if delay else "")
            notes.append(captions.joined(" ", link.stroke.synapse, f"from {source}"))
    styles = [(link.through or link.style).name for link in outline.leaving[name]]
    notes = list(dict.fromkeys(notes + [SUMMARIES[style] for style in styles if style in SUMMARIES]))
    if len(notes) > MOST_NOTES:
        notes[MOST_NOTES - 1 :] = ["and more"]
    heading = caption(layer.own_name, bold=True) + caption(captions.dimensions(layer))
    return heading + caption(*notes, size=12, muted=True)


def frame_captions(block: Block, member: Layer) -> tuple[Paragraph, Paragraph]:
    """The captions of a frame's left and right corner. `member` is any layer in it."""
    name = caption(captions.own_name(block.name), size=15, muted=True, bold=True)
    if block.count:
        return name, caption(f"{TIMES} {block.count}", size=20, bold=True)
    return name, caption(captions.tying(block, member), muted=True)
