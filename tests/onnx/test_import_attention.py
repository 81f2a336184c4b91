"""Attention, its masks, position tables and class tokens, held to ONNX Runtime; and the masks that are refused."""

import numpy as np
import pytest
from exported import assert_same
from imported import Builder, assert_agrees, session_of, text_of

import nndsl
from nndsl import ZooError

WIDTH, HEADS, PLACES = 8, 2, 12
LOWEST = float(np.finfo(np.float32).min)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.onnx"


def dense(b, x, sources=WIDTH, targets=WIDTH):
    return b.Add(b.MatMul(x, b.weight(sources, targets)), b.weight(targets))


def attention(b, x, memory=None, mask=lambda scores: scores):
    q, k, v = (b.Reshape(dense(b, y), [0, 0, HEADS, -1]) for y in (x, memory or x, memory or x))
    scores = b.MatMul(b.Transpose(q, perm=[0, 2, 1, 3]), b.Transpose(k, perm=[0, 2, 3, 1]))
    mixed = b.MatMul(b.Softmax(mask(b.Div(scores, 2.0))), b.Transpose(v, perm=[0, 2, 1, 3]))
    return dense(b, b.Reshape(b.Transpose(mixed, perm=[0, 2, 1, 3]), [0, 0, WIDTH]))


def block(b, x, **options):
    def norm(y):
        return b.LayerNormalization(y, b.weight(WIDTH), b.weight(WIDTH))

    x = norm(b.Add(x, attention(b, x, **options)))
    return norm(b.Add(x, dense(b, b.Relu(dense(b, x, targets=5)), sources=5)))


def length_of(b, x):
    return b.Gather(b.Shape(x), 1)


def distances(b, x):
    """How many steps each key lies before each query."""
    steps = b.Range(0, length_of(b, x), 1)
    return b.Sub(b.Unsqueeze(steps, [1]), steps)


def bert(path):
    b = Builder()
    ids, mask = (b.input(name, "batch", "time", dtype=np.int64) for name in ("ids", "mask"))
    positions = b.Slice(np.arange(PLACES)[None], [0], b.Unsqueeze(length_of(b, ids), [0]), [1])
    x = b.Add(b.Gather(b.weight(20, WIDTH), ids), b.Gather(b.weight(PLACES, WIDTH), positions))
    for _ in range(3):
        bias = b.Mul(b.Sub(1.0, b.Cast(b.Unsqueeze(mask, [1, 2]), to=1)), LOWEST)  # each block makes its own
        x = block(b, x, mask=lambda scores, bias=bias: b.Add(scores, bias))
    return b.saved(path, x)


def vit(path, finish=lambda b, x: dense(b, b.Gather(x, 0, axis=1), targets=3)):
    b = Builder()
    image = b.input("image", "batch", 3, 4, 6)
    patches = b.Conv(image, b.weight(WIDTH, 3, 2, 2), strides=[2, 2])
    x = b.Transpose(b.Reshape(patches, [0, WIDTH, -1]), perm=[0, 2, 1])
    token = b.Expand(b.weight(1, 1, WIDTH), b.Concat(b.Shape(image, end=1), [1, 1], axis=0))
    x = b.Add(b.Concat(token, x, axis=1), b.weight(1, 7, WIDTH))
    return b.saved(path, finish(b, block(b, block(b, x))))


def assert_agrees_on(path, model, **data):
    assert_same(model(data), session_of(path).run(None, data)[0])


MASKS = np.array([[1, 1, 1, 1, 1, 1], [1, 1, 1, 0, 0, 0], [0, 0, 1, 1, 1, 1], [1, 0, 1, 0, 0, 1]])
IDS = np.random.default_rng(0).integers(20, size=MASKS.shape)


def test_bert_is_folded_and_takes_any_mask_of_keys(path, tmp_path):
    model = nndsl.from_onnx(bert(path), "cpu")
    assert "3 * Block\n" in text_of(model) and text_of(model).count("attend(") == 1
    assert_agrees_on(path, model, ids=IDS, mask=MASKS)
    model.save(tmp_path / "model.safetensors")
    model = nndsl.load_model(tmp_path / "model.safetensors", "reference")
    longest = np.ones((1, PLACES), int)
    assert_agrees_on(path, model, ids=longest, mask=longest)
    with pytest.raises(ZooError, match="at most 12 steps"):
        model(dict.fromkeys(("ids", "mask"), np.ones((1, PLACES + 1), int)))


def test_a_vit_has_a_class_token_and_a_clock_of_patches(path, tmp_path):
    model = assert_agrees(vit(path))
    assert all(words in text_of(model) for words in ("sequence(before=1)", "class_token", "2 * Block", "attend("))
    model.to_onnx(tmp_path / "again.onnx")
    assert_agrees(tmp_path / "again.onnx", model)
    assert_agrees(vit(path, lambda b, x: x))


def test_patches_that_become_an_image_again_attend_within_their_row(path):
    def as_image(b, x):
        patches = b.Transpose(b.Slice(x, [1], [7], [1]), perm=[0, 2, 1])
        return b.Conv(b.Reshape(patches, [0, WIDTH, 2, 3]), b.weight(2, WIDTH, 2, 2))

    assert "matrix_product" in text_of(assert_agrees(vit(path, as_image)))


def test_a_decoder_has_a_clock_of_its_own(path, tmp_path):
    b = Builder()
    memory = block(b, b.input("source", "batch", "length", WIDTH))
    x = b.input("target", "batch", "time", WIDTH)
    is_future = b.Less(distances(b, x), 0)
    for _ in range(2):
        x = block(b, block(b, x, mask=lambda scores: b.Where(is_future, -np.inf, scores)), memory=memory)
    model = nndsl.from_onnx(b.saved(path, x), "reference")
    assert "2 * DecoderBlock" in text_of(model) and "causal=true" in text_of(model)
    model.to_onnx(tmp_path / "again.onnx")
    for file, (sources, targets) in zip((path, path, tmp_path / "again.onnx"), ((9, 1), (2, 6), (3, 4)), strict=True):
        assert_agrees_on(file, model, source=b.weight(3, sources, WIDTH), target=b.weight(3, targets, WIDTH))


def test_a_causal_mask_that_is_joined_with_one_of_padding(path):
    b = Builder()
    x = b.Gather(b.weight(20, WIDTH), b.input("ids", "batch", "time", dtype=np.int64))
    is_token = b.Cast(b.Unsqueeze(b.input("mask", "batch", "time", dtype=np.int64), [1, 2]), to=9)
    bias = b.Where(b.And(b.GreaterOrEqual(distances(b, x), 0), is_token), 0.0, LOWEST)
    b.saved(path, attention(b, x, mask=lambda scores: b.Add(scores, bias)))
    assert_agrees_on(path, nndsl.from_onnx(path, "reference"), ids=IDS[:3], mask=MASKS[[0, 1, 3]])


@pytest.mark.parametrize(("causal", "window"), [(True, 3), (False, 3), (True, 9), (False, 1500)])
def test_a_window_is_found_even_if_the_trials_are_shorter(causal, window, path):
    b = Builder()
    x = b.input("x", "batch", "time", WIDTH)
    far = distances(b, x)
    is_seen = b.And(b.Less(far, window), b.Greater(far, -1 if causal else -window))
    model = assert_agrees(b.saved(path, attention(b, x, mask=lambda scores: b.Where(is_seen, scores, -1e9))))
    assert f"causal={str(causal).lower()}, window={window}" in text_of(model)


@pytest.mark.parametrize(
    ("mask", "words"),
    [
        (lambda b, x, s: b.Where(b.Less(distances(b, x), 100), s, LOWEST), "neither causal nor a window"),
        (
            lambda b, x, s: b.Where(b.Less(b.Abs(distances(b, x)), b.Div(length_of(b, x), 2)), s, LOWEST),
            "changes with the length",
        ),
        (lambda b, x, s: b.Where(b.Less(b.Abs(distances(b, x)), 10**5), s, LOWEST), "may change after 100,000"),
        (lambda b, x, s: b.Where(b.Equal(distances(b, x), 1), LOWEST, s), "neither causal nor a window"),
        (lambda b, x, s: b.Add(s, b.Cast(distances(b, x), to=1)), "is no mask"),
        (lambda b, x, s: b.Where(b.Less(distances(b, x), 0), -5.0, s), "a value above -10000"),
        (lambda b, x, s: b.Add(s, b.Unsqueeze(b.ReduceSum(x, [2]), [1])), "differs between queries"),
        (lambda b, x, s: b.Tanh(s), "each pair of steps"),
    ],
)
def test_a_mask_that_no_spec_can_express_is_refused(mask, words, path):
    b = Builder()
    x = b.input("x", "batch", "time", WIDTH)
    b.saved(path, attention(b, x, mask=lambda scores: mask(b, x, scores)))
    with pytest.raises(ZooError, match=words):
        nndsl.from_onnx(path, "reference")


def test_positions_that_are_computed_serve_up_to_a_stated_length(path):
    b = Builder()
    x = b.input("x", "batch", "time", 2)
    steps = b.Cast(b.Min(b.Range(0, length_of(b, x), 1), 9), to=1)  # no trial is long enough to meet the bound
    model = assert_agrees(b.saved(path, b.Add(x, b.Sin(b.Mul(b.Unsqueeze(steps, [1]), b.weight(2))))))
    assert "longest=1024" in text_of(model)


def test_positions_that_count_from_the_end_are_refused(path):
    b = Builder()
    x = b.input("x", "batch", "time", 2)
    b.saved(path, b.Add(x, b.Gather(b.weight(PLACES, 2), b.Range(b.Sub(length_of(b, x), 1), -1, -1))))
    with pytest.raises(ZooError, match="depend on the batch size or the length"):
        nndsl.from_onnx(path, "reference")


def test_einsum_and_the_attention_operator(path):
    b = Builder(opset=23)
    x = b.input("x", "batch", "time", WIDTH)
    q, k, v = (b.Reshape(dense(b, x), [0, 0, HEADS, -1]) for _ in range(3))
    weights = b.Softmax(b.Einsum(q, k, equation="bqhd,bkhd->bhqk"))
    narrow = [dense(b, x, targets=WIDTH // 2) for _ in range(2)]
    grouped = b.Attention(x, *narrow, q_num_heads=2, kv_num_heads=1, is_causal=1)
    model = assert_agrees(b.saved(path, b.Einsum(weights, v, equation="bhqk,bkhd->bqhd"), grouped))
    assert text_of(model).count("attend(") == 2


def test_other_products_of_computed_tensors(path):
    b = Builder()
    x = b.input("x", "batch", "time", 6)
    gram = b.MatMul(b.Transpose(x, perm=[0, 2, 1]), b.Tanh(x))
    at_each_step = b.MatMul(b.Reshape(x, [0, 0, 2, 3]), b.Reshape(b.Sin(x), [0, 0, 3, 2]))
    pooled = b.MatMul(b.Transpose(b.Softmax(dense(b, x, 6, 1), axis=1), perm=[0, 2, 1]), x)
    assert_agrees(b.saved(path, b.MatMul(x, gram), at_each_step, pooled))
