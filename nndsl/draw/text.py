"""Text in a picture: making it showable, and fitting it without knowing the viewer's font."""

import re
import unicodedata

UNSHOWABLE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def showable(text: str) -> str:
    """Spells out the characters that have no picture, most of which XML forbids, as `\\x07`."""
    return UNSHOWABLE.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def text_width(text: str, size: int) -> float:
    """Errs on the wide side for the common sans-serif fonts."""
    return size * sum(map(_ems, text))


def wrapped(text: str, size: int, width: float) -> list[str]:
    """Breaks after a space or a dot where it can, and within a word where it must."""
    lines, used = [""], 0.0
    for word in re.split(r"(?<=[ .])", showable(text)):
        for piece in [word] if text_width(word, size) <= width else word:
            needed = text_width(piece, size)
            if used + needed > width:
                lines.append("")
                used = 0
            lines[-1] += piece
            used += needed
    return [line.strip(" ") for line in lines]


def _ems(letter: str) -> float:
    if unicodedata.category(letter) in ("Mn", "Cf"):
        return 0
    if letter in " .,:;'!|()[]ijlftr":
        return 0.42
    if unicodedata.east_asian_width(letter) in "WF":
        return 1.2
    if letter in "mwMW@%" or not (letter.isascii() or letter == "\N{MULTIPLICATION SIGN}"):
        return 1.05
    return 0.66 if letter.islower() or letter.isdigit() else 0.85
