"""The words of the zoo view: beneath a layer, beneath a repeat, and for those who cannot see the picture."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from nndsl.draw.figure import LINE_HEIGHT, Label, Point
from nndsl.draw.text import wrapped
from nndsl.draw.zoo.outline import Outline, without_copy_numbers
from nndsl.graph.ir import Block, Graph, Layer

TIMES = "\N{MULTIPLICATION SIGN}"
CAPTION_SIZE = 13
WIDEST_CAPTION = 150
MOST_DESCRIBED = 24


class Line(NamedTuple):
    text: str
    size: int
    strong: bool


def lines(text: str, size: int = CAPTION_SIZE, width: float = WIDEST_CAPTION, strong: bool = False) -> list[Line]:
    return [Line(line, size, strong) for line in wrapped(text, size, width)]


def height(text: Iterable[Line]) -> float:
    return sum(line.size * LINE_HEIGHT for line in text)


def hung(text: Iterable[Line], top: Point) -> list[Label]:
    labels = []
    for line in text:
        labels.append(Label(line.text, top, line.size, line.strong))
        top = top.moved(0, height([line]))
    return [label for label in labels if label.text]


def layer_captions(outline: Outline, names: Iterable[str]) -> dict[str, list[Line]]:
    """A layer's name, its size, and the delays that reach it, except the one step that a loop already means."""
    delays: dict[str, dict[str, None]] = {name: {} for name in names}
    for link in outline.links:
        delay = link.connection.delay
        if delay and link.target in delays and not (link.is_inner and delay == 1):
            delays[link.target][f"{without_copy_numbers(link.connection.source)}@{delay}"] = None
    return {
        name: [
            *lines(without_copy_numbers(name)),
            *lines(_size(outline.layers[name]), strong=True),
            *(lines(f"from {', '.join(arriving)}") if arriving else []),
        ]
        for name, arriving in delays.items()
    }


def stacked(captions: Iterable[Sequence[Line]]) -> list[Line]:
    return [line for caption in captions for line in (Line("", CAPTION_SIZE // 2, False), *caption)]


def repeat_caption(repeat: Block) -> list[Line]:
    return lines(f"{TIMES} {repeat.count}", 18, strong=True)


def omission(outline: Outline, names: Sequence[str]) -> str:
    missing = len(outline.layers) - len(names)
    return f"Too large to draw whole. Layers left out: {missing:,}." if missing else ""


def description(graph: Graph, outline: Outline, names: Sequence[str]) -> str:
    described = [
        f"{without_copy_numbers(name)} ({outline.layers[name].cell.name}, {_size(outline.layers[name])}"
        + "".join(f", {TIMES} {repeat.count}" for repeat in outline.repeats[name])
        + ")"
        for name in names[:MOST_DESCRIBED]
    ]
    count = f"{len(graph.layers):,} layer{'s' if len(graph.layers) > 1 else ''}"
    more = " and more" if len(names) > MOST_DESCRIBED else ""
    text = f"The network {graph.name} has {count}. From left to right: {', '.join(described)}{more}."
    return f"{text} {omission(outline, names)}".rstrip()


def _size(layer: Layer) -> str:
    return TIMES.join(str(size or "?") for size in layer.shape) if layer.shape else "from data"
