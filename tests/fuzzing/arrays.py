"""Fuzzes the readers of IDX, .npy and .npz files: python tests/fuzzing/arrays.py --minutes 10

What is accepted must agree with NumPy's own loader, or with the IDX format read here by hand.
"""

import gzip
import io
import struct
import warnings
import zipfile

import numpy as np
from driver import fuzz, mutated

from nndsl import ZooError
from nndsl.data.readers import arrays

CODES = {"u1": 0x08, "i1": 0x09, ">i2": 0x0B, ">i4": 0x0C, ">f4": 0x0D, ">f8": 0x0E}
SHAPES = [(6,), (3, 4), (2, 3, 4), (2, 1, 2, 3)]
WORDS = [
    b"True",
    b"None",
    b"-1",
    b"()",
    b"[]",
    b"{}",
    b"(0,)",
    b"1e9",
    b"'|O'",
    b"'<U0'",
    b"'|S0'",
    b"'<f2'",
    b"'<f16'",
]
WORDS += [b"[('a', '<f4')]", b"('<f4', (2,))", b"'<M8[s]'", b"'<c8'", b"1," * 30, b"(" * 60, b"L", b"\\", b"\n", b"\t"]


def counting(shape, dtype):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def idx(shape, dtype):
    return struct.pack(f">HBB{len(shape)}I", 0, CODES[dtype], len(shape), *shape) + counting(shape, dtype).tobytes()


def npy(rng):
    array = counting(rng.choice(SHAPES), rng.choice(["u1", "<f4", ">f8", "<i8", "?", "<U2", "S2"]))
    version = rng.choice([(1, 0), (2, 0), (3, 0)])
    np.lib.format.write_array(file := io.BytesIO(), np.asarray(array, order=rng.choice("CF")), version)
    return file.getvalue()


def npy_with_other_header(rng):
    """Its length is right, so the edits get past the first check."""
    header = b"{'descr': '<f4', 'fortran_order': False, 'shape': (3, 4), }"
    place = rng.choice([b"'<f4'", b"False", b"(3, 4)", b"3", b"4"])
    header = header.replace(place, rng.choice([*WORDS, mutated(place, rng, WORDS)]))
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header)) + header + bytes(rng.choice([0, 4, 48, 48]))


def zipped(rng, member):
    method = rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED] * 5 + [zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("x.npy"), member, method)
        archive.writestr(zipfile.ZipInfo("y.npy"), npy(rng), method)
    return file.getvalue()


def case(rng):
    plain = idx(rng.choice(SHAPES), rng.choice(list(CODES)))
    match rng.randrange(8):
        case 0 | 1:
            return mutated(plain, rng)
        case 2:
            return gzip.compress(mutated(plain, rng), mtime=0)
        case 3:
            return mutated(gzip.compress(plain, mtime=0), rng)
        case 4:
            return mutated(npy(rng), rng, WORDS)
        case 5:
            return npy_with_other_header(rng)
        case 6:
            return zipped(rng, mutated(npy(rng), rng, WORDS))
    return mutated(zipped(rng, npy(rng)), rng)


def expected(content):
    content = gzip.decompress(content) if content.startswith(b"\x1f\x8b") else content
    if content.startswith(b"PK"):
        archive = zipfile.ZipFile(io.BytesIO(content))
        return {name.removesuffix(".npy"): expected(archive.read(name)) for name in archive.namelist()}
    if content.startswith(b"\x93"):  # for plain arrays, version 3 only differs in refusing Python 2's `3L`
        return np.load(io.BytesIO(content[:7].replace(b"\3", b"\2") + content[7:]))
    dtype = next(name for name, code in CODES.items() if code == content[2])
    shape = np.frombuffer(content, ">u4", content[3], 4)
    return np.frombuffer(content, dtype, offset=4 + 4 * content[3]).reshape(shape)


def check(found, wanted):
    assert found.shape == wanted.shape
    assert repr(found.tolist()) == repr(wanted.tolist())


def attempt(path):
    try:
        compare(path)
    except ZooError as error:
        assert not isinstance(error.__context__, MemoryError)
        raise


def compare(path):
    warnings.simplefilter("ignore")
    for arrays.SMALL in (2**16, 0):  # read whole, and then as a large file is
        if arrays.read_outline(path) is not None:
            check(np.concatenate(list(arrays.read_rows(path, 2))), expected(path.read_bytes()))
        if isinstance(found := arrays.read_arrays(path), dict):
            for name, array in found.items():
                check(array, expected(path.read_bytes())[name])
        elif found is not None:
            check(found, expected(path.read_bytes()))


if __name__ == "__main__":
    fuzz("arrays", case, attempt)
