"""Typesetting: measures text from a table of letter widths, wraps it, and places its lines."""

import json
import re
import unicodedata
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files
from math import fsum
from typing import Literal, NamedTuple

from nndsl.draw.geometry import ORIGIN, Box, Point

# The first is built into the PNG and PDF converter. All three have the same widths, which `widths.json` lists.
FONT = "'Liberation Sans', Arial, Helvetica, sans-serif"
LINE_HEIGHT = 1.35
TIMES = "\N{MULTIPLICATION SIGN}"
MINUS = "\N{MINUS SIGN}"
UNSHOWABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")

Anchor = Literal["start", "middle", "end"]


class Label(NamedTuple):
    """One line of text. `top` is the point of its upper side that `anchor` names."""

    text: str
    size: int
    muted: bool = False
    bold: bool = False
    top: Point = ORIGIN
    anchor: Anchor = "middle"

    @property
    def box(self) -> Box:
        width = text_width(self.text, self.size, self.bold)
        left = self.top.x - width * {"start": 0, "middle": 0.5, "end": 1}[self.anchor]
        return Box(left, self.top.y, left + width, self.top.y + self.size * LINE_HEIGHT)


@dataclass(frozen=True)
class Paragraph:
    """Lines of text, one under another, that know their size before they have a place."""

    lines: tuple[Label, ...] = ()

    def __add__(self, other: "Paragraph") -> "Paragraph":
        return Paragraph(self.lines + other.lines)

    def __str__(self) -> str:
        return "\n".join(line.text for line in self.lines)

    @cached_property
    def width(self) -> float:
        return max((text_width(line.text, line.size, line.bold) for line in self.lines), default=0)

    @cached_property
    def height(self) -> float:
        return fsum(line.size * LINE_HEIGHT for line in self.lines)

    def below(self, top: Point, anchor: Anchor = "middle") -> list[Label]:
        labels = []
        for line in self.lines:
            labels.append(line._replace(top=top, anchor=anchor))
            top = top.moved(0, line.size * LINE_HEIGHT)
        return labels

    def above(self, bottom: Point, anchor: Anchor = "middle") -> list[Label]:
        return self.below(bottom.moved(0, -self.height), anchor)

    def centred(self, centre: Point, anchor: Anchor = "middle") -> list[Label]:
        return self.below(centre.moved(0, -self.height / 2), anchor)


def typeset(*texts: str, size: int = 12, width: float = 260, muted: bool = False, bold: bool = False) -> Paragraph:
    """Each text starts a line, and is wrapped to the width. An empty one takes no room."""
    lines = (line for text in texts for line in _wrapped(text, size, width, bold))
    return Paragraph(tuple(Label(line, size, muted, bold) for line in lines if line))


def showable(text: str) -> str:
    """Spells out the characters that have no picture, most of which XML forbids, as `\\x07`."""
    return UNSHOWABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def text_width(text: str, size: int, bold: bool = False) -> float:
    widths = _widths(bold)
    return size * fsum(widths.get(letter) or _guessed_width(letter) for letter in text)


def _wrapped(text: str, size: int, width: float, bold: bool) -> list[str]:
    """Breaks after a space or a dot that is no decimal point where it can, and within a word where it must."""
    lines = [""]
    used = 0.0
    for word in re.split(r"(?<=[ .])(?!(?<=\d\.)\d)", showable(text)):
        for piece in [word] if text_width(word, size, bold) <= width else word:
            needed = text_width(piece, size, bold)
            if used + needed > width:
                lines.append("")
                used = 0
            lines[-1] += piece
            used += needed
    return [line.strip(" ") for line in lines]


@cache
def _widths(bold: bool) -> dict[str, float]:
    table = json.loads(files("nndsl.draw").joinpath("widths.json").read_bytes())["bold" if bold else "regular"]
    return {letter: int(hundredths) / 100 for hundredths, letters in table.items() for letter in letters}


def _guessed_width(letter: str) -> float:
    """For a letter that will come from some other font. Errs on the wide side."""
    if unicodedata.category(letter) in ("Mn", "Cf"):  # accents and joiners
        return 0
    return 1.2 if unicodedata.east_asian_width(letter) in "WF" else 1.05
