"""Takes rows of an array that may be a map of a file larger than memory."""

import tempfile

import numpy as np

from nndsl.files import explained
from nndsl.runtime.inputs.batch import row_slices
from nndsl.tensor.program import Array

MOST_COPIED = 2**22


def taken(array: Array, rows: Array | slice) -> Array:
    """`array[rows]`. Many rows of a map are a map again, of a temporary file."""
    if not isinstance(array, np.memmap) or isinstance(rows, slice):
        return array[rows]
    rows = np.arange(len(array))[rows]
    if len(rows) * array[:1].size <= MOST_COPIED:
        return array[rows]
    shape = (len(rows), *array.shape[1:])
    with explained("write to", tempfile.gettempdir()), tempfile.TemporaryFile() as file:
        for span in row_slices(np.broadcast_to(array[:1], shape)):  # by `write`, which can report a full disk
            file.write(np.ascontiguousarray(array[rows[span]]).data)
        file.flush()
        return np.memmap(file, array.dtype, "r", shape=shape)
