"""Text in a picture: making it showable, and measuring it."""

import json
import re
import unicodedata
from functools import cache
from importlib.resources import files
from math import fsum

FONT = "'Liberation Sans', Arial, Helvetica, sans-serif"
"""The first is built into the PNG and PDF writer. All three have the same widths, which `widths.json` lists."""
TIMES = "\N{MULTIPLICATION SIGN}"
UNSHOWABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def showable(text: str) -> str:
    """Spells out the characters that have no picture, most of which XML forbids, as `\\x07`."""
    return UNSHOWABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def text_width(text: str, size: int, bold: bool = False) -> float:
    widths = _widths(bold)
    return size * fsum(widths.get(letter) or _guessed_width(letter) for letter in text)


def wrapped(text: str, size: int, width: float, bold: bool = False) -> list[str]:
    """Breaks after a space or a dot where it can, and within a word where it must."""
    lines, used = [""], 0.0
    for word in re.split(r"(?<=[ .])", showable(text)):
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
    if unicodedata.category(letter) in ("Mn", "Cf"):
        return 0
    return 1.2 if unicodedata.east_asian_width(letter) in "WF" else 1.05
