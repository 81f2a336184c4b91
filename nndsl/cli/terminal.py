"""All that the commands print. Results go to standard output and the rest to standard error, as plain text."""

import json
import os
import sys
from collections.abc import Iterable, Sequence

from nndsl.errors import CONTROLS, width_of

GAP = "  "


def escape_controls(text: str) -> str:
    """Spells out what could steer a terminal, as `\\x1b`. Line breaks and tabs stay."""
    return CONTROLS.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def one_line(text: str) -> str:
    return text if text.isprintable() else escape_controls(text).replace("\n", "\\n").replace("\t", "\\t")


def show(text: str) -> None:
    """Prints a result, on standard output."""
    print(escape_controls(text))


def show_json(result: object) -> None:
    """Prints one line of ASCII. Takes NumPy's arrays and numbers, and paths. NaN and infinity become null."""
    loose = json.dumps(result, default=lambda value: value.tolist() if hasattr(value, "tolist") else os.fspath(value))
    print(json.dumps(json.loads(loose, parse_constant=lambda _: None)))


def say(text: str) -> None:
    """Prints a message, on standard error, after all results so far."""
    sys.stdout.flush()
    print(escape_controls(text), file=sys.stderr)


def note(text: str) -> None:
    say(f"note: {one_line(text)}")


def warn(text: str) -> None:
    say(f"warning: {one_line(text)}")


def column_widths(rows: Iterable[Sequence[str]]) -> list[int]:
    return [max(width_of(one_line(cell)) for cell in column) for column in zip(*rows, strict=True)]


def show_table(rows: Sequence[Sequence[str]], is_number: Sequence[bool]) -> None:
    widths = column_widths(rows)
    for row in rows:
        cells = []
        for cell, width, to_right in zip(map(one_line, row), widths, is_number, strict=True):
            padding = " " * (width - width_of(cell))
            cells.append(padding + cell if to_right else cell + padding)
        show(GAP.join(cells).rstrip())
