"""Array files are read exactly or refused, and their rows are reshaped only where the order is plain."""

import gzip
import io
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest

import nndsl
from nndsl import ZooError
from nndsl.data.layout import shaped
from nndsl.data.readers.arrays import read_arrays

IMAGES = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
IDX = struct.pack(">HBB3I", 0, 8, 3, 2, 3, 4) + IMAGES.tobytes()


def npy(descr="'<f4'", shape="(1,)", content=bytes(4), version=b"\1\0"):
    header = f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}".encode()
    return b"\x93NUMPY" + version + struct.pack("<H", len(header)) + header + content


def packed_with_lzma():
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr(zipfile.ZipInfo("x.npy"), npy(), zipfile.ZIP_LZMA)
    return file.getvalue()


@pytest.mark.parametrize(("name", "content"), [("images-idx3-ubyte", IDX), ("images.gz", gzip.compress(IDX, mtime=0))])
def test_idx_is_known_by_its_content(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    np.testing.assert_array_equal(read_arrays(tmp_path / name), IMAGES, strict=True)


def test_idx_numbers_are_big_endian(tmp_path):
    (tmp_path / "a").write_bytes(struct.pack(">HBBI2f", 0, 0x0D, 1, 2, 1.5, -2))
    assert read_arrays(tmp_path / "a").tolist() == [1.5, -2]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (IDX[:-1], "cut short"),
        (IDX[:6], "cut short"),
        (IDX + b"\0", "too long"),
        (gzip.compress(IDX, mtime=0)[:-12], "cut short"),
        (gzip.compress(b"a,b\n1,2\n", mtime=0), "not an IDX file"),
        (struct.pack(">HBB3I", 0, 8, 3, 2**31, 2**31, 28), "would take"),
        (struct.pack(">HBB2I", 0, 8, 2, 0, 5), "no rows"),
        (b"\x93NUMPY\x01\x00\x04\x00{'a'", "damaged"),
        (b"PK\3\4 and no more", "damaged"),
        (struct.pack(">HBB", 0, 8, 200) + b"\xff" * 800, "no array has the shape"),
        (npy(shape="(-1, -1)"), "no array has the shape"),
        (npy(version=b"\4\0"), "newer version"),
        (npy(descr="()"), "damaged"),
        (npy(descr="'<f4,,'"), "damaged"),
        (npy(shape="(True,)"), "damaged"),
        (npy(descr="'<U1'", content=b"\xff" * 4), "damaged"),
        (b"\x93NUMPY\2\0\xff\xff\xff\xff{", "damaged"),
        (packed_with_lzma(), "not packed as NumPy"),
    ],
    ids=range(18),
)
def test_a_damaged_file_is_refused(tmp_path, content, message):
    (tmp_path / "a").write_bytes(content)
    tracemalloc.start()
    with pytest.raises(ZooError, match=message):
        read_arrays(tmp_path / "a")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**25


@pytest.mark.parametrize("order", "CF")
def test_a_large_npy_is_mapped(tmp_path, order):
    np.save(tmp_path / "a.npy", array := np.arange(10.0**5).reshape(-1, 4).copy(order))
    found = read_arrays(tmp_path / "a.npy")
    assert isinstance(found, np.memmap)
    np.testing.assert_array_equal(found, array)


@pytest.mark.parametrize("array", [IMAGES, np.asfortranarray(IMAGES), IMAGES.astype(">f8"), np.array(["cat", "dog"])])
def test_npy_and_npz_keep_their_values(tmp_path, array):
    np.save(tmp_path / "a.npy", array)
    np.savez_compressed(tmp_path / "a.npz", x=array)
    assert read_arrays(tmp_path / "a.npy").tolist() == read_arrays(tmp_path / "a.npz")["x"].tolist() == array.tolist()


def test_objects_are_never_unpickled(tmp_path):
    np.savez(tmp_path / "a.npz", x=np.array([{}], object))
    with pytest.raises(ZooError, match=r"`x` in .* holds Python objects"):
        read_arrays(tmp_path / "a.npz")


def input_layer(shape):
    return nndsl.parse(f"network N {{ x: input{shape} -[identity]-> y: output }}").spec.graph.inputs[0]


@pytest.mark.parametrize(
    ("shape", "found", "result"),
    [
        ("[1, 4, 4]", (5, 16), (5, 1, 4, 4)),
        ("[1, 4, 4]", (5, 4, 4), (5, 1, 4, 4)),
        ("[1, 4, 4]", (5, 4, 4, 1), (5, 1, 4, 4)),
        ("[1, 4, 4]", (4, 4), (1, 1, 4, 4)),
        ("[16]", (5, 4, 4), (5, 16)),
        ("[1]", (5,), (5, 1)),
        ("[1, ?, ?]", (5, 3, 4), (5, 1, 3, 4)),
    ],
)
def test_rows_are_reshaped(shape, found, result):
    assert shaped(input_layer(shape), np.zeros(found), 1, "the file").shape == result


@pytest.mark.parametrize(
    ("shape", "found"), [("[3, 4, 4]", (5, 4, 4, 3)), ("[3, 4, 4]", (5, 48)), ("[1, 2, 8]", (5, 8, 2))]
)
def test_rows_in_a_doubtful_order_are_refused(shape, found):
    with pytest.raises(ZooError, match="order of the values is in doubt"):
        shaped(input_layer(shape), np.zeros(found), 1, "the file")


def test_an_open_size_is_never_made_up():
    with pytest.raises(ZooError, match=r"is \[16\], but `x` takes \[1, \?, \?\]"):
        shaped(input_layer("[1, ?, ?]"), np.zeros((5, 16)), 1, "the file")
