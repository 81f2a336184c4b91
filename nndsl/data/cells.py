"""What the text in a table's cell stands for, and a column of such cells."""

from __future__ import annotations

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import compress
from typing import Any

import numpy as np

from nndsl.errors import listing
from nndsl.tensor.program import Array

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"})
MISSING_NUMBER = MISSING | {"-", ".", "\N{EN DASH}", "\N{EM DASH}"}
LONGEST_QUOTED = 40

NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")
GROUPED = re.compile(r"[-+\N{MINUS SIGN}]?[1-9]\d{0,2}[.,]\d{3}")
"""A number whose mark may be a decimal one, or may set the thousands apart."""
DRESSED = re.compile(r"[-+('$€£¥ ]*\d[\d.,'\N{RIGHT SINGLE QUOTATION MARK}\s]*[-%$€£¥) ]*")
"""A number with grouped digits, a currency or the like. It is not read, but it is no category either."""
WITH_UNIT = re.compile(r"[-+]?\d[\d.,]*\s*[^\d\s]{1,5}")
DATE = re.compile(
    r"((\d{4}[-/]\d\d?([-/]\d\d?)?|\d{4}\.\d\d?\.\d\d?|\d\d?[-/.]\d\d?[-/.]\d\d(\d\d)?"
    r"|(1[89]|20)\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])(\.0+)?"
    r"|\d\d?[- ][A-Za-z]{3,9}[- ]\d{2,4}|[A-Za-z]{3,9} \d\d?, \d{4})"
    r"([T ]\d\d?:\d\d.*)?|\d\d?:\d\d(:\d\d)?)"
)


class Cells(Sequence[str]):
    """One column. It is kept as one string, in a tenth of the memory that a string for each cell would take."""

    def __init__(self, cells: Sequence[str]) -> None:
        self.text, self._count = "\0".join(cells), len(cells)
        if self.text.count("\0") >= len(cells):
            self.text = "\0".join(cell.replace("\0", "\N{SUBSTITUTE}") for cell in cells)

    @classmethod
    def joined(cls, parts: Sequence[Cells]) -> Cells:
        whole = cls([])
        whole.text, whole._count = "\0".join(part.text for part in parts if part), sum(map(len, parts))
        return whole

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[str]:
        return iter(self.text.split("\0") if self else ())

    def __getitem__(self, place: Any) -> Any:
        """Takes as long as going through them all."""
        return Cells(list(self)[place]) if isinstance(place, slice) else list(self)[place]

    def index(self, value: Any, *_: int) -> int:
        return list(self).index(value)

    def filled(self) -> Counter[str]:
        """In the order in which they first come."""
        return Counter({cell: count for cell, count in Counter(self).items() if cell.casefold() not in MISSING_NUMBER})

    @cached_property
    def numbers(self) -> Array | None:
        """With NaN for a missing cell. None unless the others are all finite numbers; their marks are not checked."""
        cells = self.text.replace(",", ".").replace("\N{MINUS SIGN}", "-").split("\0")
        if "_" in self.text:  # which `float` would let pass
            return None
        if (values := _finite(cells)) is not None:
            return values
        is_filled = [cell not in MISSING_NUMBER for cell in self.text.casefold().split("\0")]
        if (known := _finite(list(compress(cells, is_filled)))) is None:
            return None
        values = np.full(len(self), np.nan)
        values[is_filled] = known
        return values

    def numbers_with(self, mark: str) -> Iterator[str]:
        return (cell for cell in (self if mark in self.text else ()) if mark in cell and is_number(cell))

    @cached_property
    def proven_marks(self) -> list[str]:
        """Those that some number shows to be decimal ones, as it could not be setting thousands apart."""
        return [mark for mark in ".," if not all(map(GROUPED.fullmatch, self.numbers_with(mark)))]


def _finite(cells: Sequence[str]) -> Array | None:
    with suppress(ValueError):
        if np.isfinite(values := np.fromiter(map(float, cells), float, len(cells))).all():
            return values
    return None


def text_of(value: object) -> str:
    """A typed value as a CSV file would have it."""
    match value:
        case str():
            return value
        case None:
            return ""
        case bool():
            return str(value).lower()
        case bytes():
            return value.decode(errors="backslashreplace")
    return str(value).removesuffix(" 00:00:00")


def folded(text: str) -> str:
    """The same for all spellings that differ only in letter case, spacing or Unicode form."""
    plain = unicodedata.normalize("NFKC", text).casefold()
    if not plain.isprintable():
        plain = "".join(letter for letter in plain if letter.isspace() or unicodedata.category(letter)[0] != "C")
    if plain.startswith(("'=", "'+", "'-", "'@")):  # as we write what looks like a formula
        plain = plain[1:]
    return " ".join(plain.split())


def name_key(name: str) -> str:
    """The same for `Body Mass (g)` and `body_mass_g`."""
    return re.sub(r"[\s_()\[\]]+", " ", folded(name)).strip()


def label_key(label: str) -> str | None:
    """The same for all spellings of a category, `2` and `2.0` among them. None where it is missing."""
    key = folded(label)
    if whole := re.fullmatch(r"([-+]?\d{1,18})([.,]0*)?|([-+]?\d\.\d+e\+0\d)", key):
        number = int(whole[1]) if whole[1] else float(whole[3])
        return str(int(number)) if number == int(number) else key
    return None if key in MISSING else key.removesuffix(".") or key


def is_number(cell: str) -> bool:
    return NUMBER.fullmatch(cell) is not None


def number_in(cell: str) -> float:
    return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))


def quoted(*cells: str) -> str:
    """For a message: short, and on one line."""
    lines = [" ".join(cell.split()) for cell in cells]
    return listing((line[:LONGEST_QUOTED] + "..." * (len(line) > LONGEST_QUOTED) for line in lines), 8)
