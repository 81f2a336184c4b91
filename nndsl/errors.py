"""Diagnostics: `ZooError`, the one error that a user can cause, with source spans and "did you mean" hints."""

from __future__ import annotations

import difflib
import heapq
import re
import sys
import unicodedata
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from nndsl.hints import foreign_hint

WIDEST_EXCERPT = 120
LONGEST_COMPARED = 100  # letters of a name that difflib sees, since its time is quadratic
MOST_COMPARED = 200  # candidates that get difflib's full comparison
LEAST_LIKENESS = 0.65  # difflib's ratio, for "did you mean"
LEAST_LIKENESS_OF_ANOTHER_INITIAL = 0.75  # above that of `min` and `sin`: few typos change the first letter
ENDLESS_WORD = re.compile(r"(?<![^\s`])([^\s`]{100})[^\s`]{900,}")  # a message keeps only its first 100 characters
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
        """The source line, with carets under this span."""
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
        self.message = message
        self.span = span
        self.hint = hint

    def __str__(self) -> str:
        lines = [f"{self.span}: {self.message}", self.span.underlined()] if self.span else [self.message]
        if self.hint:
            lines.append(f"hint: {self.hint}")
        return ENDLESS_WORD.sub(r"\1...", "\n".join(lines))


class MissingExtra(ZooError, ModuleNotFoundError):
    """An optional dependency is not installed. It is an `ImportError` too, for callers that catch those."""


class NotConverged(UserWarning):
    """Settling or learning stopped at its limit, and not because it was done."""


@contextmanager
def located(span: Span) -> Iterator[None]:
    """Gives a place to an error that has none."""
    try:
        yield
    except ZooError as error:
        raise ZooError(error.message, error.span or span, error.hint) from None


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Wraps the imports of an optional dependency, so that a missing one names the extra to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        module = (error.name or name).partition(".")[0]
        missing = MissingExtra(
            f"this needs the extra `{name}`: the package `{module}` is not installed",
            hint=f'install nndsl with its `{name}` extra, as in `pip install ".[{name}]"`',
        )
        missing.name = error.name
        raise missing from None


def warn_not_converged(message: str) -> None:
    """Warns at the line that called the model, however deep the call went."""
    level = 1
    while sys._getframe(level - 1).f_globals.get("__name__", "").startswith("nndsl."):
        level += 1
    warnings.warn(message, NotConverged, stacklevel=level)


def unknown(kind: str, name: object, known: Iterable[str], span: Span | None = None, if_none: str = "") -> ZooError:
    """The error for a name that is not among those `known`. `if_none` is the hint for when none is known."""
    return ZooError(f"unknown {kind} `{name}`", span, suggestion(str(name), known, kind) or if_none or None)


def suggestion(name: str, known: Iterable[str], kind: str = "") -> str | None:
    """The hint for an unknown name: our word for another library's, or the nearest spelling, or all the choices."""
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
        if _could_be_typo(folded, close):
            return f"did you mean `{by_folded[close]}`?"
    return f"choose from {listing(by_folded.values())}" if by_folded else None


def _could_be_typo(written: str, meant: str) -> bool:
    """Names with different numbers in them, as `float16` and `float64`, are different things."""
    numbers = [re.findall(r"\d+", name) for name in (written, meant)]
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
    """The width in a terminal's columns. Combining marks, and the vowels and finals of decomposed Hangul, take none."""
    if text.isascii():
        return len(text)
    spacing = (c for c in text if unicodedata.category(c) not in ("Mn", "Me", "Cf") and not "\u1160" <= c <= "\u11ff")
    return sum(2 if unicodedata.east_asian_width(letter) in "WF" else 1 for letter in spacing)


def _printable(text: str) -> str:
    return CONTROLS.sub(" ", text.replace("\t", "    ").replace("\N{SOFT HYPHEN}", ""))


@contextmanager
def error_context(where: str) -> Iterator[None]:
    """Prefixes the message of a `ZooError` with where it arose."""
    try:
        yield
    except ZooError as error:
        raise ZooError(f"{where}: {error.message}", error.span, error.hint) from None
