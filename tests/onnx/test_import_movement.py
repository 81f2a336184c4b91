"""Operators that move or pick values, with seeded random settings in each opset, held to ONNX Runtime."""

import itertools

import numpy as np
import pytest
from imported import Builder, assert_agrees, session_of

import nndsl
from nndsl import ZooError

SHAPE = (1, 4, 1, 6)
OPSETS = (7, 9, 10, 11, 12, 13, 17, 18, 19, 21)


def some_axes(b, among, rank, count=None):
    """In any order and, from opset 11, of either sign."""
    axes = b.random.permutation(list(among))[: count or b.random.integers(1, len(among) + 1)]
    return (axes - rank * b.random.integers(2, size=len(axes)) * (b.opset >= 11)).tolist()


def listed(b, operator, x, since, outputs=1, more=(), **settings):
    """These settings are attributes before the opset `since`, and then inputs."""
    if b.opset < since:
        return getattr(b, operator)(x, outputs=outputs, **settings, **dict(more))
    return getattr(b, operator)(x, *settings.values(), outputs=outputs, **dict(more))


def unsqueeze(b, x):
    count = int(b.random.integers(1, 4))
    return listed(b, "Unsqueeze", x, 13, axes=some_axes(b, range(1, 4 + count), 4 + count, count))


def squeeze(b, x):
    return listed(b, "Squeeze", b.Reshape(x, [1, 1, 4, 1, 6, 1]), 13, axes=some_axes(b, (1, 3, 5), 6))


def sliced(b, x):
    axes = some_axes(b, (1, 3), 4)
    starts, ends = b.random.choice([*range(-8, 9), 10**9, -(10**9), 2**63 - 2, -(2**63)], (2, len(axes))).tolist()
    steps = {"steps": b.random.choice([1, 2, -1, -1, -3], len(axes)).tolist()} if b.opset >= 10 else {}
    return listed(b, "Slice", x, 10, starts=starts, ends=ends, axes=axes, **steps)


def split(b, x):
    count = int(b.random.integers(2, 5))
    axis = {"axis": some_axes(b, (3,), 4)[0]}
    if b.random.random() < 0.5:
        parts = listed(b, "Split", x, 13, count, axis, split=[1] * (count - 1) + [7 - count])
    else:
        parts = b.Split(x, outputs=count, **axis, **({"num_outputs": count} if b.opset >= 18 else {}))
    return parts[b.random.integers(count)]


def pad(b, x):
    mode = {"mode": str(b.random.choice(["constant", "edge", "reflect", "wrap"][: 3 + (b.opset >= 19)]))}
    before, after = b.random.integers(4, size=(2, 2)).tolist()
    if b.opset >= 18 and b.random.random() < 0.5:
        return b.Pad(x, before + after, "", some_axes(b, (1, 3), 4, 2), **mode)
    return listed(b, "Pad", x, 11, more=mode, pads=[0, before[0], 0, before[1], 0, after[0], 0, after[1]])


def depth_to_space(b, x):
    mode = {"mode": str(b.random.choice(["DCR", "CRD"]))} if b.opset >= 11 else {}
    return b.DepthToSpace(b.Reshape(x, [1, 8, 3, 1]), blocksize=2, **mode)


def reshape(b, x):
    shapes = [[0, -1], [0, 0, 3, -1], [-1, 2, 0, 12], [0, 0, 0, 0, 1]]
    return b.Reshape(x, shapes[b.random.integers(4)])


def gather(b, x):
    places = b.random.integers(-4 * (b.opset >= 11), 4, (2, 2)[: b.random.integers(3)])
    return b.Gather(x, places, axis=some_axes(b, (1, 3), 4)[0])


def by_shape(b, x):
    ends = dict(zip(("start", "end"), b.random.integers(-6, 7, 2).tolist(), strict=True)) if b.opset >= 15 else {}
    sizes = b.Concat([1], b.Shape(b.Reshape(x, [1, 4, 3, 2]), **ends), [-1], axis=0)
    return b.Reshape(x, sizes)


MOVES = {
    "Unsqueeze": unsqueeze,
    "Squeeze": squeeze,
    "Slice": sliced,
    "Split": split,
    "Pad": pad,
    "DepthToSpace": depth_to_space,
    "SpaceToDepth": lambda b, x: b.SpaceToDepth(b.Reshape(x, [1, 2, 2, 6]), blocksize=2),
    "Reshape": reshape,
    "Gather": gather,
    "Shape": by_shape,
    "Flatten": lambda b, x: b.Flatten(x, axis=int(b.random.integers(-4 * (b.opset >= 11), 5))),
    "Transpose": lambda b, x: b.Transpose(x, **({"perm": b.random.permutation(4)} if b.random.random() < 0.8 else {})),
    "Concat": lambda b, x: b.Concat(x, b.Neg(x), axis=some_axes(b, (1, 2, 3), 4)[0]),
    "Tile": lambda b, x: b.Tile(x, [1, *b.random.integers(1, 3, 3)]),
    "Expand": lambda b, x: b.Expand(x, [1, 1, 1, 3, 1][b.random.integers(4) :]),
}


@pytest.mark.parametrize("is_constant", [False, True], ids=["data", "constant"])
@pytest.mark.parametrize("operator", MOVES)
def test_movement_in_every_opset(operator, is_constant, tmp_path):
    """Constants are folded by other code than that which follows the data."""
    values, compared = np.arange(1, 25, dtype=np.float32).reshape(SHAPE), 0
    for opset, seed in itertools.product(OPSETS, range(8 if operator in ("Slice", "Shape") else 3)):
        if operator == "Expand" and opset < 8:
            continue
        b = Builder(opset, seed=100 * opset + seed)
        x = b.input("x", *((1,) if is_constant else SHAPE))
        y = b.Mul(x, MOVES[operator](b, values)) if is_constant else MOVES[operator](b, x)
        path, data = b.saved(tmp_path / "net.onnx", y), np.ones(1, np.float32) if is_constant else values
        try:
            (wanted,) = session_of(path).run(None, {"x": data})
        except Exception:  # these settings are not valid
            continue
        if wanted.size:
            found = nndsl.from_onnx(path, "reference")(data)
            np.testing.assert_array_equal(found, wanted, f"opset {opset}: {b.nodes} {b.constants[-4:]}", strict=False)
            assert found.shape == wanted.shape
            compared += 1
    assert compared >= 15


def test_unsorted_axes_of_opset_11(tmp_path):
    b = Builder(11)
    path = b.saved(tmp_path / "net.onnx", b.Unsqueeze(b.input("x", 2, 3), axes=[2, 1]))
    assert nndsl.from_onnx(path, "reference")(np.ones((2, 3))).shape == (2, 1, 1, 3)


@pytest.mark.parametrize("end", [10**8, 10**9, 2**31 - 1, 2**63 - 1])
def test_a_slice_that_ends_past_any_batch(end, tmp_path):
    b = Builder()
    assert_agrees(b.saved(tmp_path / "net.onnx", b.Slice(b.Tanh(b.input("x", "batch", 4)), [0, 1], [end, 3])))


def test_nearest_by_a_third(tmp_path):
    b = Builder()
    how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    y = b.Resize(b.input("x", "batch", 1, 1, 48), "", np.float32([1, 1, 1, 1 / 3]), **how)
    found = nndsl.from_onnx(b.saved(tmp_path / "net.onnx", y), "reference")(np.arange(48.0).reshape(1, 1, 1, 48))
    assert found.ravel().tolist() == list(range(0, 48, 3))


RESIZES = [(48, 1 / 3), (48, 2 / 3), (49, 1 / 7), (30, 0.1), (20, 0.6), (15, 1.2), (14, 3), (9, 7 / 3), (7, 1.1)]
RESIZES += [(26, 0.35), (5, 0.3), (48, [16]), (14, [46]), (26, [22]), (20, [6]), (6, [20]), (9, [1]), (33, [121])]
COORDINATES = ["half_pixel", "pytorch_half_pixel", "half_pixel_symmetric", "asymmetric", "align_corners"]


@pytest.mark.parametrize("mode", ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil", "linear"])
@pytest.mark.parametrize("coordinates", [*COORDINATES, "tf_half_pixel_for_nn"])
def test_resizing_at_scales_that_round(coordinates, mode, tmp_path):
    for length, scale in RESIZES:
        b = Builder(19 if coordinates in COORDINATES else 11)
        how = {"mode": mode} if mode == "linear" else {"nearest_mode": mode}
        size = (np.float32([]), [1, 1, 2, *scale]) if isinstance(scale, list) else (np.float32([1, 1, 1, scale]),)
        y = b.Resize(
            b.input("x", 1, 1, 2, length), np.float32([]), *size, coordinate_transformation_mode=coordinates, **how
        )
        path, x = b.saved(tmp_path / "net.onnx", y), np.arange(2 * length, dtype=np.float32).reshape(1, 1, 2, -1)
        try:
            found = nndsl.from_onnx(path, "reference")(x)
        except ZooError as error:
            assert coordinates == "align_corners" and "gives no whole size" in error.message
            continue
        wanted = session_of(path).run(None, {"x": x})[0]
        np.testing.assert_allclose(found, wanted, atol=1e-4, err_msg=f"{length} by {scale}")


@pytest.mark.parametrize(
    ("opset", "constant"),
    [
        (11, lambda b: b.Softmax(b.weight(1, 2, 8), axis=1)),
        (11, lambda b: b.LogSoftmax(b.weight(1, 2, 8))),
        (11, lambda b: b.Hardmax(b.weight(2, 2, 4), axis=-2)),
        (13, lambda b: b.Softmax(b.weight(1, 2, 8), axis=1)),
        (10, lambda b: b.Resize(b.weight(1, 1, 2, 4), np.float32([1, 1, 1, 2]), mode="linear")),
        (13, lambda b: b.Resize(b.weight(48), "", np.float32([1 / 3]), nearest_mode="floor")),
        (13, lambda b: b.Resize(b.weight(1, 1, 1, 8), "", np.float32([1, 1, 1, 2]), mode="cubic")),
        (13, lambda b: np.float32([0, -np.inf] * 8)),
    ],
)
def test_constants_are_folded_as_their_opset_says(opset, constant, tmp_path, target):
    b = Builder(opset)
    y = b.Softmax(b.Add(b.MatMul(b.input("x", "batch", 3), b.weight(3, 16)), b.Reshape(constant(b), [16])))
    assert_agrees(b.saved(tmp_path / "net.onnx", y), target=target)
