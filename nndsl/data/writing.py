"""Writes results to a file piece by piece. A `.csv` gets the table; `.npy` and `.npz` get the arrays as they are."""

import re
import zipfile
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from nndsl.data.results import Block, text_lines
from nndsl.errors import ZooError
from nndsl.files import written_whole
from nndsl.tensor.program import Array

FORMULA = re.compile(r"(?!-\d+\Z)[=+\-@\t\r]")

Write = Callable[[Mapping[str, Array], Callable[[], Sequence[Block]]], None]
"""Takes the arrays of some more rows, and what makes a table of them."""


def check_format(path: Path, results: int) -> None:
    if path.suffix.lower() not in WRITERS:
        hint = "end its name with `.csv`, `.npy` or `.npz`, or with `.png` for a picture"
        raise ZooError(f"cannot tell what to write to {path}", hint=hint)
    if path.suffix.lower() == ".npy" and results > 1:
        raise ZooError(f"{path} can hold one array, not {results}", hint="write an .npz, or choose one with `--read`")


@contextmanager
def results_file(path: Path) -> Iterator[Write]:
    with written_whole(path) as file, WRITERS[path.suffix.lower()](file) as write:
        yield write


@contextmanager
def _csv(file: IO[bytes]) -> Iterator[Write]:
    def write(_: Mapping[str, Array], table: Callable[[], Sequence[Block]]) -> None:
        blocks = table()
        empty = '""' * (sum(len(block.header) for block in blocks) == 1)  # an empty line would be no row
        for lines in text_lines(blocks, 9, ",", lambda text: _as_cell(text) or empty, header=not file.tell()):
            file.write(lines.encode())

    yield write


def _as_cell(text: str) -> str:
    """A spreadsheet would run a text that starts like a formula, unless an apostrophe comes first."""
    text = f"'{text}" if FORMULA.match(text) else text
    return '"' + text.replace('"', '""') + '"' if re.search(r'[",\r\n]', text) else text


@contextmanager
def _npy(file: IO[bytes]) -> Iterator[Write]:
    """NumPy leaves room in a header for the number of rows to grow."""
    rows = 0

    def write(results: Mapping[str, Array], _: object) -> None:
        nonlocal rows
        (array,) = map(np.ascontiguousarray, results.values())
        rows += len(array)
        file.seek(0)
        header = np.lib.format.header_data_from_array_1_0(array) | {"shape": (rows, *array.shape[1:])}
        np.lib.format.write_array_header_1_0(file, header)
        file.seek(0, 2)
        file.write(array.data)

    yield write


@contextmanager
def _npz(file: IO[bytes]) -> Iterator[Write]:
    pieces: dict[str, list[Array]] = defaultdict(list)

    def write(results: Mapping[str, Array], _: object) -> None:
        for name, array in results.items():
            pieces[name].append(array)

    yield write
    with zipfile.ZipFile(file, "w") as archive:
        for name, arrays in pieces.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, np.concatenate(arrays), allow_pickle=False)


WRITERS = {".csv": _csv, ".npy": _npy, ".npz": _npz}
