"""Reads `.npy`, `.npz` and IDX files, told apart by their first bytes. Nothing is unpickled."""

import gzip
import math
import struct
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any, cast

import numpy as np

from nndsl.errors import ZooError
from nndsl.files import explained
from nndsl.memory import check_memory
from nndsl.tensor.program import Array

IDX_TYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
PIECE = 2**24


def read_arrays(path: Path) -> Array | dict[str, Array] | None:
    """One array, the arrays of an `.npz` by name, or None if the file is of another kind."""
    with explained("read", path):
        if path.exists() and not path.is_file() and not path.is_dir():
            return None  # looking into a pipe would eat the start of its text
        with path.open("rb") as file, _undamaged(path):
            start = file.read(4)
            file.seek(0)
            if start.startswith(b"\x1f\x8b"):
                with gzip.open(file) as unpacked:
                    return _idx(cast(IO[bytes], unpacked), path)
            if start.startswith(b"\0\0"):
                return _idx(file, path)
            if start == b"\x93NUM" or path.suffix.lower() == ".npy":
                return _npy(file, str(path))
            if start == b"PK\3\4" or path.suffix.lower() == ".npz":
                return _npz(file, path)
    return None


@contextmanager
def _undamaged(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, RuntimeError, TokenError, struct.error, zlib.error, zipfile.BadZipFile) as error:
        raise ZooError(f"{path} is damaged or cut short: {error}") from None


def _idx(file: IO[bytes], path: Path) -> Array:
    zeros, code, rank = struct.unpack(">HBB", file.read(4))
    if zeros or code not in IDX_TYPES or not rank:
        raise ZooError(f"{path} is not an IDX file", hint="only IDX is read while gzipped: unpack any other file")
    return _values(file, np.dtype(IDX_TYPES[code]), struct.unpack(f">{rank}I", file.read(4 * rank)), str(path))


def _npy(file: IO[bytes], name: str) -> Array:
    npy = np.lib.format
    read_header = npy.read_array_header_1_0 if npy.read_magic(file) == (1, 0) else npy.read_array_header_2_0
    shape, is_fortran, dtype = read_header(file)
    if dtype.kind not in "biufUS":
        hint = "save a plain array: `.astype(float)`, or `.astype(str)` for labels"
        raise ZooError(f"{name} holds {'Python objects' if dtype.hasobject else dtype}, which are not read", hint=hint)
    return _values(file, dtype, shape[::-1], name).T if is_fortran else _values(file, dtype, shape, name)


def _npz(file: IO[bytes], path: Path) -> dict[str, Array]:
    arrays = {}
    with zipfile.ZipFile(file) as archive:
        if not all(name.endswith(".npy") for name in archive.namelist()):
            raise ZooError(f"{path} is a zip archive, but not an .npz file", hint="save a spreadsheet as CSV")
        for name in archive.namelist():
            key = name.removesuffix(".npy")
            with archive.open(name) as member:
                arrays[key] = _npy(member, f"`{key}` in {path}")
    return arrays


def _values(file: IO[bytes], dtype: np.dtype[Any], shape: tuple[int, ...], name: str) -> Array:
    """Reads in pieces, so that memory grows with what the file holds and not with what its header claims."""
    size, content = math.prod(shape) * dtype.itemsize, bytearray()
    check_memory(size, f"the {shape} values that {name} announces")
    while len(content) < size and (piece := file.read(min(PIECE, size - len(content)))):
        content += piece
    if len(content) != size or file.read(1):
        fault = "is cut short" if len(content) < size else "is too long"
        raise ZooError(f"{name} {fault}: its header announces {shape} values, which take {size:,} bytes")
    if not size or not shape:
        raise ZooError(f"{name} has no rows of values: its shape is {shape}")
    return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
