"""Goes through an array that may be a map of a file larger than memory, with no copy of all of it."""

import tempfile
from collections.abc import Iterator

import numpy as np

from nndsl.files import explained
from nndsl.tensor.program import Array

VALUES_AT_A_TIME = 2**22


def spans(array: Array) -> Iterator[slice]:
    """Of its rows."""
    rows = max(1, VALUES_AT_A_TIME // max(1, array[:1].size))
    return (slice(start, start + rows) for start in range(0, len(array), rows))


def taken(array: Array, rows: Array | slice) -> Array:
    """`array[rows]`. Many rows of a map are a map again, of a temporary file."""
    if not isinstance(array, np.memmap) or isinstance(rows, slice):
        return array[rows]
    rows = np.arange(len(array))[rows]
    if len(rows) * array[:1].size <= VALUES_AT_A_TIME:
        return array[rows]
    shape = (len(rows), *array.shape[1:])
    with explained("write to", tempfile.gettempdir()), tempfile.TemporaryFile() as file:
        for span in spans(np.broadcast_to(array[:1], shape)):  # by `write`, which can report a full disk
            file.write(np.ascontiguousarray(array[rows[span]]).data)
        file.flush()
        return np.memmap(file, array.dtype, "r", shape=shape)
