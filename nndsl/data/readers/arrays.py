"""Reads `.npy`, `.npz` and IDX files. A large one is mapped into memory, and nothing is unpickled."""

import gzip
import io
import math
import os
import struct
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from nndsl.data.readers.sources import format_of, undamaged
from nndsl.errors import ZooError
from nndsl.files import file_errors
from nndsl.memory import check_memory
from nndsl.runtime.inputs.batch import row_slices
from nndsl.tensor.program import Array

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
BYTES_AT_A_TIME = 2**24
LONGEST_HEADER = 2**16  # bytes
SMALL = 2**16  # an array of up to so many values is simply read, neither mapped nor streamed
MOST_COPIED = 2**22  # values, from a map into memory


@dataclass(frozen=True)
class _Stored:
    """An array whose header has been read from the `file`."""

    file: IO[bytes]
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_fortran: bool = False

    def __post_init__(self) -> None:
        if min(self.shape, default=0) < 0 or math.prod(self.shape) > 2**100:
            raise ZooError(f"{self.name} is damaged: no array has the shape that its header announces")

    def whole(self) -> Array:
        if self.is_fortran:
            return replace(self, shape=self.shape[::-1], is_fortran=False).whole().T
        if self._is_mappable():
            return np.memmap(self.file, self.dtype, "r", self.file.tell(), self.shape)
        return self.read(self.shape, is_last=True)

    def _is_mappable(self) -> bool:
        """Whether it is large, and lies in its file just as it would in memory."""
        if not (isinstance(self.file, io.BufferedReader) and self.dtype.isnative and self.dtype.kind not in "US"):
            return False
        left = os.fstat(self.file.fileno()).st_size - self.file.tell()
        return math.prod(self.shape) > SMALL and left == math.prod(self.shape) * self.dtype.itemsize

    def read(self, shape: tuple[int, ...], is_last: bool) -> Array:
        """Reads bit by bit, so that memory grows with what the file holds and not with what its header claims."""
        size = math.prod(shape) * self.dtype.itemsize
        content = bytearray()
        check_memory(size, f"the {self.shape} values that {self.name} announces")
        while len(content) < size and (piece := self.file.read(min(BYTES_AT_A_TIME, size - len(content)))):
            content += piece
        if len(content) != size or (is_last and self.file.read(1)):
            fault = "is cut short" if len(content) < size else "is too long"
            announced = f"{self.shape} values, which take {math.prod(self.shape) * self.dtype.itemsize:,} bytes"
            raise ZooError(f"{self.name} {fault}: its header announces {announced}")
        if not size or not shape:
            raise ZooError(f"{self.name} has no rows of values: its shape is {shape}")
        array = np.frombuffer(content, self.dtype).reshape(shape).astype(self.dtype.newbyteorder("="), copy=False)
        if array.dtype.kind == "U":
            array.tobytes().decode(f"utf-32-{sys.byteorder[0]}e")  # NumPy takes any number for a character
        return array


def read_arrays(path: Path) -> Array | dict[str, Array] | None:
    """One array, the arrays of an `.npz` by name, or None if the file is of another kind."""
    if format_of(path) != "arrays":
        return None
    with _opened(path) as found:
        return found.whole() if isinstance(found, _Stored) else _npz(found, path)


def read_outline(path: Path) -> Array | None:
    """Zeros that take no memory, of the shape and type of an array that `read_rows` can read. None for a small one."""
    with _opened(path) as found:
        if not isinstance(found, _Stored) or found.is_fortran or not SMALL < math.prod(found.shape) < 2**56:
            return None
        return np.broadcast_to(np.zeros((), found.dtype.newbyteorder("=")), found.shape)


def read_rows(path: Path, count: int) -> Iterator[Array]:
    """Streams the rows of an array, `count` at a time."""
    with _opened(path) as found:
        assert isinstance(found, _Stored)
        rows, *sizes = found.shape
        for start in range(0, rows, count):
            yield found.read((min(count, rows - start), *sizes), is_last=start + count >= rows)


@contextmanager
def _opened(path: Path) -> Iterator[_Stored | zipfile.ZipFile]:
    with file_errors("read", path), undamaged(path, "a file of arrays"), ExitStack() as files:
        file = files.enter_context(path.open("rb"))
        start = file.read(4)
        file.seek(0)
        if start.startswith(b"\x1f\x8b"):
            yield _idx(cast(IO[bytes], files.enter_context(gzip.open(file))), path)
        elif start.startswith(b"\0\0"):
            yield _idx(file, path)
        elif start == b"\x93NUM" or path.suffix.lower() == ".npy":
            yield _npy(file, str(path))
        else:
            yield files.enter_context(zipfile.ZipFile(file))


def _idx(file: IO[bytes], path: Path) -> _Stored:
    zeros, code, rank = struct.unpack(">HBB", file.read(4))
    if zeros or code not in IDX_TYPES or not rank:
        raise ZooError(f"{path} is not an IDX file", hint="only IDX is read while gzipped: unpack any other file")
    return _Stored(file, str(path), np.dtype(IDX_TYPES[code]), struct.unpack(f">{rank}I", file.read(4 * rank)))


def _npy(file: IO[bytes], name: str) -> _Stored:
    npy = np.lib.format
    if (version := npy.read_magic(file)) not in ((1, 0), (2, 0), (3, 0)):
        raise ZooError(f"{name} is damaged, or of a newer version of the .npy format: {version[0]}.{version[1]}")
    read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    start = file.read(2 if version == (1, 0) else 4)  # NumPy would first make room for a header of any length
    header = file.read(min(int.from_bytes(start, "little"), LONGEST_HEADER))
    shape, is_fortran, dtype = read_header(io.BytesIO(start + header))
    if dtype.kind not in "biufUS":
        hint = "save a plain array: `.astype(float)`, or `.astype(str)` for labels"
        raise ZooError(f"{name} holds {'Python objects' if dtype.hasobject else dtype}, which are not read", hint=hint)
    return _Stored(file, name, dtype, shape, is_fortran)


def _npz(archive: zipfile.ZipFile, path: Path) -> dict[str, Array]:
    if not all(name.endswith(".npy") for name in archive.namelist()):
        hint = "unpack it, or save a spreadsheet as .xlsx or CSV"
        raise ZooError(f"{path} is a zip archive, but not an .npz file", hint=hint)
    if {member.compress_type for member in archive.infolist()} - {zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED}:
        raise ZooError(f"{path} is damaged, or not packed as NumPy packs it", hint="save it with `numpy.savez`")
    arrays = {}
    for name in archive.namelist():
        key = name.removesuffix(".npy")
        with archive.open(name) as member:
            arrays[key] = _npy(member, f"`{key}` in {path}").whole()
    return arrays


def take_rows(array: Array, rows: Array | slice) -> Array:
    """`array[rows]`. Many rows of a memory map go to a temporary file, which is mapped in turn."""
    if not isinstance(array, np.memmap) or isinstance(rows, slice):
        return array[rows]
    rows = np.arange(len(array))[rows]
    if len(rows) * array[:1].size <= MOST_COPIED:
        return array[rows]
    shape = (len(rows), *array.shape[1:])
    with file_errors("write to", tempfile.gettempdir()), tempfile.TemporaryFile() as file:
        for span in row_slices(np.broadcast_to(array[:1], shape)):  # by `write`, which can report a full disk
            file.write(np.ascontiguousarray(array[rows[span]]).data)
        file.flush()
        return np.memmap(file, array.dtype, "r", shape=shape)
