"""The words of the zoo view: beneath a layer, in a frame, and for those who cannot see the picture."""

from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Literal, NamedTuple

from nndsl.draw.figure import LINE_HEIGHT, Label, Point
from nndsl.draw.text import text_width, wrapped
from nndsl.draw.zoo.outline import Outline, without_copy_numbers
from nndsl.errors import counted
from nndsl.graph.ir import Block, Graph, Layer
from nndsl.graph.styles.attention import Attention

TIMES = "\N{MULTIPLICATION SIGN}"
CAPTION_SIZE = 13
WIDEST_CAPTION = 150
MOST_DESCRIBED = 24
MOST_NOTES = 6
TOLD_BY_LOOK = frozenset(
    "input backfed noisy noise hidden binary gaussian spiking output recurrent lstm gru kernel pool".split()  # noqa: SIM905
)
SUMMARIES = {"last": "last step", "average": "averaged"}


class Line(NamedTuple):
    text: str
    size: int
    strong: bool
    bold: bool


def lines(
    text: str, size: int = CAPTION_SIZE, width: float = WIDEST_CAPTION, strong: bool = False, bold: bool = False
) -> list[Line]:
    return [Line(line, size, strong, bold) for line in wrapped(text, size, width, bold)]


def height(text: Iterable[Line]) -> float:
    return sum(line.size * LINE_HEIGHT for line in text)


def width(text: Iterable[Line]) -> float:
    return max((text_width(line.text, line.size, line.bold) for line in text), default=0)


def hung(text: Iterable[Line], top: Point, anchor: Literal["start", "middle", "end"] = "middle") -> list[Label]:
    labels = []
    for line in text:
        labels.append(Label(line.text, top, line.size, line.strong, line.bold, anchor))
        top = top.moved(0, height([line]))
    return [label for label in labels if label.text]


def layer_caption(outline: Outline, name: str) -> list[Line]:
    """A layer's name and size, and what neither its look nor its edges can tell."""
    layer, arriving = outline.layers[name], outline.arriving[name]
    notes = dict.fromkeys(
        [
            *(["attention"] if any(isinstance(link.style, Attention) for link in arriving) else []),
            *([] if layer.cell.name in TOLD_BY_LOOK or layer.cell.name == layer.own_name else [layer.cell.name]),
            *(["backward"] if layer.backward else []),
            *(
                f"from {outline.layers[link.source].own_name}@{link.connection.delay}"
                for link in arriving
                if link.connection.delay and not link.is_say and not (link.is_inner and link.connection.delay == 1)
            ),
            *(
                SUMMARIES[style.name]
                for link in outline.leaving[name]
                if (style := link.through or link.style).name in SUMMARIES
            ),
        ]
    )
    shown = [*islice(notes, MOST_NOTES - 1), "and more"] if len(notes) > MOST_NOTES else notes
    return [
        *lines(layer.own_name, strong=True, bold=True),
        *lines(size_of(layer), strong=True),
        *(line for note in shown for line in lines(note, CAPTION_SIZE - 1)),
    ]


def frame_captions(outline: Outline, block: Block, member: str) -> tuple[list[Line], list[Line]]:
    """For its left corner and its right one. `member` is any layer in it."""
    name = lines(block.name.rpartition(".")[2], 15, bold=True)
    if block.count:
        return name, lines(f"{TIMES} {block.count}", 20, strong=True, bold=True)
    twin, within = outline.layers[member].tied_to, member.removeprefix(block.name)
    return name, lines(f"tied to {twin.removesuffix(within).rpartition('.')[2]}") if twin else []


def omission(layers: int, arcs: int) -> str:
    missing = [f"{kind} left out: {count:,}." for kind, count in (("Layers", layers), ("Arcs", arcs)) if count]
    return " ".join(["Too large to draw whole.", *missing]) if missing else ""


def description(graph: Graph, outline: Outline, names: Sequence[str]) -> str:
    described = [
        f"{without_copy_numbers(name)} ({outline.layers[name].cell.name}, {size_of(outline.layers[name])}"
        + "".join(f", {TIMES} {block.count}" for block in outline.holders[name] if block.count)
        + ")"
        for name in names[:MOST_DESCRIBED]
    ]
    more = " and more" if len(names) > MOST_DESCRIBED else ""
    count = counted(len(graph.layers), "layer")
    return f"The network {graph.name} has {count}. From left to right: {', '.join(described)}{more}."


def size_of(layer: Layer) -> str:
    return TIMES.join(str(size or "?") for size in layer.shape) if layer.shape else "from data"
