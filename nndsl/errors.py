"""The one error that a user can cause, and the places in a text that it points to."""

from __future__ import annotations

import difflib
import heapq
import re
import sys
import unicodedata
import warnings
from collections.abc import Iterable
from dataclasses import dataclass, field

from nndsl.hints import foreign_hint

WIDEST_EXCERPT = 120
LONGEST_COMPARED, MOST_COMPARED = 100, 200
LEAST_LIKENESS = 0.65
LEAST_LIKENESS_OF_ANOTHER_INITIAL = 0.75  # above that of `min` and `sin`: few slips change the first letter
DIGITS = re.compile(r"\d+")
ENDLESS_WORD = re.compile(r"(?<![^\s`])([^\s`]{100})[^\s`]{900,}")
CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


@dataclass(frozen=True)
class Source:
    name: str
    text: str = field(repr=False)


@dataclass(frozen=True)
class Span:
    source: Source
    start: int
    end: int

    @property
    def text(self) -> str:
        return self.source.text[self.start : self.end]

    @property
    def line(self) -> int:
        return self.source.text.count("\n", 0, self.start) + 1

    @property
    def column(self) -> int:
        return self.start - self.source.text.rfind("\n", 0, self.start)

    def __str__(self) -> str:
        return f"{self.source.name}:{self.line}:{self.column}"

    def underlined(self) -> str:
        line_start = self.start - self.column + 1
        before = self.source.text[line_start : self.start][-WIDEST_EXCERPT:]
        rest = self.source.text[self.start : self.start + WIDEST_EXCERPT].partition("\n")[0]
        before, marked, rest = (_printable(text) for text in (before, rest[: self.end - self.start], rest))
        number = str(self.line)
        carets = " " * width_of(before) + "^" * max(1, width_of(marked))
        return f" {number} | {(before + rest).rstrip()}\n {' ' * len(number)} | {carets}"


class ZooError(Exception):
    """Something wrong with a spec, a file or a call: the cause, the place if there is one, and a hint."""

    def __init__(self, message: str, span: Span | None = None, hint: str | None = None) -> None:
        super().__init__(message, span, hint)
        self.message, self.span, self.hint = message, span, hint

    def at(self, span: Span) -> ZooError:
        """The same error, with a place if it had none."""
        return ZooError(self.message, self.span or span, self.hint)

    def __str__(self) -> str:
        lines = [f"{self.span}: {self.message}", self.span.underlined()] if self.span else [self.message]
        if self.hint:
            lines.append(f"hint: {self.hint}")
        return ENDLESS_WORD.sub(r"\1...", "\n".join(lines))


class NotConverged(UserWarning):
    """Settling or learning stopped at its limit, and not because it was done."""


def warn_not_converged(message: str) -> None:
    """At the caller's own line, however deep the call went."""
    level = 1
    while sys._getframe(level - 1).f_globals.get("__name__", "").startswith("nndsl."):
        level += 1
    warnings.warn(message, NotConverged, stacklevel=level)


def unknown(
    kind: str, name: object, known: Iterable[str], span: Span | None = None, if_none: str | None = None
) -> ZooError:
    """`if_none` is the hint for when there is nothing to choose from."""
    return ZooError(f"unknown {kind} `{name}`", span, suggestion(str(name), known, kind) or if_none)


def suggestion(name: str, known: Iterable[str], kind: str = "") -> str | None:
    """What was meant by a name of this `kind` that is not `known`: another library's word, a slip, or else any."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    folded = name[:LONGEST_COMPARED].casefold()
    if folded not in by_folded and (hint := foreign_hint(kind, folded, list(by_folded))):
        return hint
    matcher = difflib.SequenceMatcher(b=folded)

    def shared_letters(candidate: str) -> float:
        matcher.set_seq1(candidate)
        return matcher.quick_ratio()

    likely = heapq.nlargest(MOST_COMPARED, by_folded, key=shared_letters)  # the full comparison is slow
    for close in difflib.get_close_matches(folded, likely, MOST_COMPARED, LEAST_LIKENESS):
        if _could_be_slip(folded, close):
            return f"did you mean `{by_folded[close]}`?"
    return f"choose from {listing(by_folded.values())}" if by_folded else None


def _could_be_slip(written: str, meant: str) -> bool:
    """Names with different numbers in them, as `float16` and `float64`, are different things."""
    numbers = [DIGITS.findall(name) for name in (written, meant)]
    if all(numbers) and numbers[0] != numbers[1]:
        return False
    likeness = difflib.SequenceMatcher(a=meant, b=written).ratio()
    return written[:1] == meant[:1] or likeness >= LEAST_LIKENESS_OF_ANOTHER_INITIAL


def listing(names: Iterable[str], most: int = 24) -> str:
    quoted = [f"`{name}`" for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def width_of(text: str) -> int:
    """In a terminal's columns. Marks, and the vowels and finals of decomposed Hangul, join the letter before them."""
    if text.isascii():
        return len(text)
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me", "Cf") and not "\u1160" <= c <= "\u11ff")
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in spacing)


def _printable(text: str) -> str:
    return CONTROLS.sub(" ", text.replace("\t", "    ").replace("\N{SOFT HYPHEN}", ""))
