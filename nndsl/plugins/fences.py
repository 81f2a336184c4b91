"""Finds the `zoo` fences of a Markdown text."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from textwrap import dedent

OPENING = re.compile(r"(?P<margin>(?:[ \t>]|(?:[-+*:]|\d+\.)[ \t])*)(?P<mark>`{3,}(?!.*`)|~{3,})(?P<header>.*)")
ZOO = re.compile(r"\{\s*\.zoo(\s.*)?\}|\.?zoo\s*\{(.*)\}|\.?zoo(\s.*)?")


@dataclass(frozen=True)
class Fence:
    """It is `lines[start:end]`. `margin` is the indentation, and any marks of a quotation or list, before it."""

    options: str
    text: str
    margin: str = field(compare=False)
    start: int = field(compare=False)
    end: int = field(compare=False)


def zoo_fences(lines: Sequence[str]) -> Iterator[Fence]:
    """Those within another fence are only quoted, and are passed over."""
    start = 0
    while start < len(lines):
        opening = OPENING.match(lines[start])
        end = opening and _end(lines, start, opening["margin"], opening["mark"])
        if opening and end and (zoo := ZOO.fullmatch(opening["header"].strip())):
            quotation = re.compile(rf"(?:[ \t]*>){{0,{opening['margin'].count('>')}}}")
            text = "\n".join(quotation.sub("", line, count=1) for line in lines[start + 1 : end - 1])
            yield Fence(" ".join(filter(None, zoo.groups())), dedent(text), opening["margin"], start, end)
        start = end or start + 1


def _end(lines: Sequence[str], start: int, margin: str, mark: str) -> int | None:
    """A fence is closed by its own mark, at its own depth."""
    closing = re.compile(rf"([ \t>]*){mark}\s*")
    for number in range(start + 1, len(lines)):
        if (found := closing.fullmatch(lines[number])) and len(found[1].expandtabs(4)) <= len(margin.expandtabs(4)):
            return number + 1
    return None
