"""Blocks of text that know their size before they have a place."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from nndsl.draw.figure import LINE_HEIGHT, MARGIN, Figure, Label, Point
from nndsl.draw.text import text_width, wrapped

SMALL = 12
WIDEST_LINE = 260
TITLE_SIZE = 20
NARROWEST_TITLE = 420
MOST_LINES = 8


class Size(NamedTuple):
    width: float
    height: float


@dataclass(frozen=True)
class Note:
    """Lines of text, one under another. They have no place yet."""

    lines: tuple[Label, ...] = ()

    def __add__(self, other: "Note") -> "Note":
        return Note(self.lines + other.lines)

    def __str__(self) -> str:
        return "\n".join(line.text for line in self.lines)

    @cached_property
    def size(self) -> Size:
        width = max((text_width(line.text, line.size, line.bold) for line in self.lines), default=0)
        return Size(width, sum(line.size * LINE_HEIGHT for line in self.lines))

    def hung(self, top: Point, anchor: Literal["start", "middle", "end"] = "start") -> list[Label]:
        labels = []
        for line in self.lines:
            labels.append(replace(line, top=top, anchor=anchor))
            top = top.moved(0, line.size * LINE_HEIGHT)
        return labels

    def centred(self, centre: Point, anchor: Literal["start", "middle", "end"] = "middle") -> list[Label]:
        return self.hung(centre.moved(0, -self.size.height / 2), anchor)


def note(*texts: str, size: int = SMALL, strong: bool = False, bold: bool = False, width: float = WIDEST_LINE) -> Note:
    lines = (line for text in texts for line in wrapped(text, size, width, bold) if line)
    return Note(tuple(Label(line, Point(0, 0), size, strong or bold, bold) for line in lines))


def by_commas(text: str, width: float) -> list[str]:
    """Breaks a list of phrases into lines, between the phrases."""
    first, *rest = text.split(", ")
    lines = [first]
    for phrase in rest:
        joined = f"{lines[-1]}, {phrase}"
        lines[-1:] = [joined] if text_width(joined, SMALL) <= width else [f"{lines[-1]},", phrase]
    return lines


def shortened(texts: Iterable[str], most: int = MOST_LINES) -> list[str]:
    distinct = list(dict.fromkeys(texts))
    return distinct if len(distinct) <= most else [*distinct[: most - 1], f"and {len(distinct) - most + 1:,} more"]


def titled(figure: Figure, title: str, remarks: Sequence[str], description: str) -> Figure:
    """Sets the title above the figure, with the remarks under it."""
    body = figure.box.grown(-MARGIN)
    width = max(body.width, NARROWEST_TITLE)
    heading = note(title, size=TITLE_SIZE, strong=True, width=width) + note(*remarks, size=SMALL + 1, width=width)
    labels = heading.hung(Point(body.middle, body.top - TITLE_SIZE - heading.size.height), "middle")
    return replace(figure, labels=(*labels, *figure.labels), title=title, description=description)
