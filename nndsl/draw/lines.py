"""Lines of text, one under another, and the heading that every view has."""

from collections.abc import Iterable, Sequence
from math import fsum
from typing import Literal, NamedTuple

from nndsl.draw.figure import LINE_HEIGHT, Box, Label, Point
from nndsl.draw.text import text_width, wrapped

CAPTION_SIZE = 13
WIDEST_CAPTION = 150
TITLE_SIZE = 22
NARROWEST_TITLE = 420
TITLE_GAP = 16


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
    return fsum(line.size * LINE_HEIGHT for line in text)


def width(text: Iterable[Line]) -> float:
    return max((text_width(line.text, line.size, line.bold) for line in text), default=0)


def hung(text: Iterable[Line], top: Point, anchor: Literal["start", "middle", "end"] = "middle") -> list[Label]:
    labels = []
    for line in text:
        labels.append(Label(line.text, top, line.size, line.strong, line.bold, anchor))
        top = top.moved(0, height([line]))
    return [label for label in labels if label.text]


def heading(title: str, remarks: Sequence[str], body: Box) -> list[Label]:
    """The title and the remarks under it, set above the body."""
    room = max(body.width, NARROWEST_TITLE)
    text = lines(title, TITLE_SIZE, room, strong=True, bold=True)
    text = [line for line in text + [line for remark in remarks for line in lines(remark, width=room)] if line.text]
    return hung(text, Point(body.middle, body.top - TITLE_GAP - height(text)))
