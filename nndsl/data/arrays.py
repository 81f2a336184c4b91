"""Reads `.npy`, `.npz` and IDX files, told apart by their first bytes. Nothing is unpickled."""

import gzip
import math
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, cast

import numpy as np

from nndsl.errors import ZooError
from nndsl.files import explained
from nndsl.memory import check_memory
from nndsl.tensor.program import Array

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
PIECE, SMALL = 2**24, 2**16


@dataclass(frozen=True)
class _Stored:
    """An array whose header has been read from the `file`."""

    file: IO[bytes]
    name: str
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    is_fortran: bool = False

    def whole(self) -> Array:
        if self.is_fortran:
            return replace(self, shape=self.shape[::-1], is_fortran=False).whole().T
        return self.taken(self.shape, is_last=True)

    def taken(self, shape: tuple[int, ...], is_last: bool) -> Array:
        """Reads bit by bit, so that memory grows with what the file holds and not with what its header claims."""
        size, content = math.prod(shape) * self.dtype.itemsize, bytearray()
        check_memory(size, f"the {self.shape} values that {self.name} announces")
        while len(content) < size and (piece := self.file.read(min(PIECE, size - len(content)))):
            content += piece
        if len(content) != size or (is_last and self.file.read(1)):
            fault = "is cut short" if len(content) < size else "is too long"
            announced = f"{self.shape} values, which take {math.prod(self.shape) * self.dtype.itemsize:,} bytes"
            raise ZooError(f"{self.name} {fault}: its header announces {announced}")
        if not size or not shape:
            raise ZooError(f"{self.name} has no rows of values: its shape is {shape}")
        return np.frombuffer(content, self.dtype).reshape(shape).astype(self.dtype.newbyteorder("="), copy=False)


def holds_arrays(path: Path) -> bool:
    with _opened(path) as found:
        return found is not None


def read_arrays(path: Path) -> Array | dict[str, Array] | None:
    """One array, the arrays of an `.npz` by name, or None if the file is of another kind."""
    with _opened(path) as found:
        if isinstance(found, _Stored):
            return found.whole()
        return None if found is None else _npz(found, path)


def read_outline(path: Path) -> Array | None:
    """Zeros that take no memory, of the shape and type of an array that `read_rows` can read. None for a small one."""
    with _opened(path) as found:
        if not isinstance(found, _Stored) or found.is_fortran or not SMALL < math.prod(found.shape) < 2**56:
            return None
        return np.broadcast_to(np.zeros((), found.dtype.newbyteorder("=")), found.shape)


def read_rows(path: Path, count: int) -> Iterator[Array]:
    """So many at a time."""
    with _opened(path) as found:
        assert isinstance(found, _Stored)
        rows, *sizes = found.shape
        for start in range(0, rows, count):
            yield found.taken((min(count, rows - start), *sizes), is_last=start + count >= rows)


@contextmanager
def _opened(path: Path) -> Iterator[_Stored | zipfile.ZipFile | None]:
    with explained("read", path), _undamaged(path), ExitStack() as files:
        if path.exists() and not path.is_file() and not path.is_dir():
            yield None  # looking into a pipe would eat the start of its text
            return
        file = files.enter_context(path.open("rb"))
        start = file.read(4)
        file.seek(0)
        if start.startswith(b"\x1f\x8b"):
            yield _idx(cast(IO[bytes], files.enter_context(gzip.open(file))), path)
        elif start.startswith(b"\0\0"):
            yield _idx(file, path)
        elif start == b"\x93NUM" or path.suffix.lower() == ".npy":
            yield _npy(file, str(path))
        elif start == b"PK\3\4" or path.suffix.lower() == ".npz":
            yield files.enter_context(zipfile.ZipFile(file))
        else:
            yield None


@contextmanager
def _undamaged(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, RuntimeError, TokenError, struct.error, zlib.error, zipfile.BadZipFile) as error:
        raise ZooError(f"{path} is damaged or cut short: {error}") from None


def _idx(file: IO[bytes], path: Path) -> _Stored:
    zeros, code, rank = struct.unpack(">HBB", file.read(4))
    if zeros or code not in IDX_TYPES or not rank:
        raise ZooError(f"{path} is not an IDX file", hint="only IDX is read while gzipped: unpack any other file")
    return _Stored(file, str(path), np.dtype(IDX_TYPES[code]), struct.unpack(f">{rank}I", file.read(4 * rank)))


def _npy(file: IO[bytes], name: str) -> _Stored:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if dtype.kind not in "biufUS":
        hint = "save a plain array: `.astype(float)`, or `.astype(str)` for labels"
        raise ZooError(f"{name} holds {'Python objects' if dtype.hasobject else dtype}, which are not read", hint=hint)
    return _Stored(file, name, dtype, shape, is_fortran)


def _npz(archive: zipfile.ZipFile, path: Path) -> dict[str, Array]:
    if not all(name.endswith(".npy") for name in archive.namelist()):
        raise ZooError(f"{path} is a zip archive, but not an .npz file", hint="save a spreadsheet as CSV")
    arrays = {}
    for name in archive.namelist():
        key = name.removesuffix(".npy")
        with archive.open(name) as member:
            arrays[key] = _npy(member, f"`{key}` in {path}").whole()
    return arrays
