"""Blocks of text that know their size before they have a place."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

from nndsl.draw.figure import MARGIN, Figure, Label, Point
from nndsl.draw.lines import Line, heading, height, hung, lines, width
from nndsl.draw.text import text_width

SMALL = 12
WIDEST_LINE = 260
MOST_LINES = 8


class Size(NamedTuple):
    width: float
    height: float


@dataclass(frozen=True)
class Note:
    """Lines of text, one under another. They have no place yet."""

    lines: tuple[Line, ...] = ()

    def __add__(self, other: "Note") -> "Note":
        return Note(self.lines + other.lines)

    def __str__(self) -> str:
        return "\n".join(line.text for line in self.lines)

    @cached_property
    def size(self) -> Size:
        return Size(width(self.lines), height(self.lines))

    def hung(self, top: Point, anchor: Literal["start", "middle", "end"] = "start") -> list[Label]:
        return hung(self.lines, top, anchor)

    def centred(self, centre: Point, anchor: Literal["start", "middle", "end"] = "middle") -> list[Label]:
        return self.hung(centre.moved(0, -self.size.height / 2), anchor)


def note(*texts: str, size: int = SMALL, strong: bool = False, bold: bool = False, width: float = WIDEST_LINE) -> Note:
    return Note(tuple(line for text in texts if text for line in lines(text, size, width, strong or bold, bold)))


def by_commas(text: str, width: float) -> list[str]:
    """Breaks a list of phrases into lines, between the phrases."""
    first, *rest = text.split(", ")
    broken = [first]
    for phrase in rest:
        joined = f"{broken[-1]}, {phrase}"
        broken[-1:] = [joined] if text_width(joined, SMALL) <= width else [f"{broken[-1]},", phrase]
    return broken


def shortened(texts: Iterable[str], most: int = MOST_LINES) -> list[str]:
    distinct = list(dict.fromkeys(texts))
    return distinct if len(distinct) <= most else [*distinct[: most - 1], f"and {len(distinct) - most + 1:,} more"]


def titled(figure: Figure, title: str, remarks: Sequence[str], description: str) -> Figure:
    """Sets the title above the figure, with the remarks under it."""
    labels = heading(title, remarks, figure.box.grown(-MARGIN))
    return replace(figure, labels=(*labels, *figure.labels), title=title, description=description)
