"""The table in a JSON Lines file."""

import json
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from nndsl.data.cells import quoted, text_of
from nndsl.data.columnar import Cells
from nndsl.data.delimited import lines_of
from nndsl.data.sources import undamaged
from nndsl.data.table import Table, rows_in_stretch
from nndsl.errors import ZooError

Records = Iterator[tuple[int, dict[str, Any]]]
"""Each with the number of its row."""


def _objects(path: Path) -> Records:
    def unrepeated(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            keys = [key for key, _ in pairs]
            raise ZooError(f"{path}, row {number}: the key {quoted(max(found, key=keys.count))} is repeated")
        return found

    decoder = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str, object_pairs_hook=unrepeated)
    hint = 'write one whole object on each line, such as {"mass": 3750, "kind": "bee"}'
    for number, line in enumerate(lines_of(path), 1):
        if line.isspace():
            continue
        try:
            record = decoder.decode(line)
            if "\\u" in line:
                json.dumps(record, ensure_ascii=False).encode()
        except UnicodeEncodeError:
            raise ZooError(f"{path}, row {number}: a `\\u` escape stands for half a character") from None
        except json.JSONDecodeError as error:
            raise ZooError(f"{path}, row {number}, character {error.pos + 1}: {error.msg}", hint=hint) from None
        if not isinstance(record, dict):
            raise ZooError(f"{path}, row {number}: {quoted(line)} is not an object", hint=hint)
        yield number, record


def json_tables(path: Path) -> Iterator[Table]:
    """Reads twice, as any record may bring a new key. A key that a record lacks is a missing cell."""
    with undamaged(path, "a table"):
        names = list({name: None for _, record in _objects(path) for name, _ in _flat("", record)})
        wholes = {name[:place] for name in names for place, letter in enumerate(name) if letter in ".["}
        if both := wholes.intersection(names):  # an object or a list that is null in some rows
            filled = {name for _, record in _objects(path) for name, cell in _flat("", record) if cell and name in both}
            names = [name for name in names if name not in both or name in filled]
        rows = ((number, dict(_flat("", record))) for number, record in _objects(path))
        while names and (stretch := dict(islice(rows, rows_in_stretch(len(names))))):
            columns = [Cells.of([row.get(name, "") for row in stretch.values()]) for name in names]
            yield Table(path, [name.strip() for name in names], columns, np.array(list(stretch)), True)


def _flat(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """The parts of objects and lists become columns such as `bill.depth` and `pixels[0]`."""
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _flat(f"{name}.{key}" if name else key, part)
    elif isinstance(value, list):
        for place, part in enumerate(value):
            yield from _flat(f"{name}[{place}]", part)
    else:
        yield name, text_of(value).strip()
