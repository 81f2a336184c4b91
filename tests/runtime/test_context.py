"""A stream and `generate` go along one clock, and are given all of the others. Attention's weights can be read."""

import copy
import pickle

import numpy as np
import pytest
from clocked import compiled, examples
from numerics import assert_close, normal

from nndsl import ZooError

TRANSLATOR = """source: tokens[5](clock=source) -> e: gru[4](backward=true); x: tokens[6] -> q: gru[4]
e -[last]-> bridge: pool -> q
e -[attention(2, causal=false, query=q)]-> c: hidden[4] -> y: output(softmax, target=next(x))"""
KEYED = """source: input[3](clock=source) -[average]-> mean: pool -> c: rotary[4] -> y: output[2]
x: input[2] -> c.q; source -> c.k; source -> c.v"""
WITHIN = "source: input[3](clock=source) -> c.k; x: input[2] -> c.q; c: both_ways[3] -> y: output[2]"
SUMMARY = "source: input[3](clock=source) -> e: recurrent[4] -[last]-> d: recurrent[4](clock=out) -> y: output[2]"


def check_stream(name, target, source, steps=4):
    model = compiled(name, target, threads=1)
    x, _, lengths = examples(model, source, [steps] * len(source))
    wanted = compiled(name)(x, lengths)
    data = x.pop("x")
    stream = model.stream(given=x, lengths=lengths.get("source"))
    found = [stream.run(data[:, :1]), stream.step(data[:, 1])[:, None]]
    stream = pickle.loads(pickle.dumps(stream))
    found += [stream.step(data[:, step])[:, None] for step in range(2, steps)]
    assert_close(np.concatenate(found, 1), wanted)


@pytest.mark.parametrize("name", ["arrow", "rotary", "cycle", "blocks", "caption", KEYED, WITHIN], ids=lambda x: x[-9:])
def test_a_stream_gives_what_a_call_does(name):
    check_stream(name, "reference", [5, 1, 3])


def test_a_source_longer_than_the_least_room(target):
    check_stream("arrow", target, [17, 2])


def test_a_stream_keeps_its_own_copy_of_what_is_given_and_needs_no_input():
    model, source = compiled(SUMMARY), normal(2, 3, 3)
    wanted = model(source, [3, 2], steps=4)
    stream = model.stream(given={"source": source}, lengths=[3, 2])
    source[:] = 0
    for each in (copy.copy(stream), stream, stream):
        each.reset()
        assert_close(np.concatenate([each.run(steps=3), each.step()[:, None]], 1), wanted)


def test_generate_takes_the_likeliest_token_of_each_call(target):
    model = compiled(TRANSLATOR, target, threads=1)
    reference = compiled(TRANSLATOR)
    for each in (model, reference):
        each.weights.update({key: 3 * weight for key, weight in each.weights.items()})
    source, lengths = np.random.default_rng(0).integers(5, size=(4, 7)), [7, 2, 5, 1]
    x = np.zeros((4, 1), int)
    for _ in range(6):
        x = np.c_[x, reference({"source": source, "x": x}, {"source": lengths})[:, -1].argmax(-1)]
    assert len(np.unique(x, axis=0)) > 1
    found = model.generate([[0]], 6, given={"source": source}, lengths=lengths, temperature=0)
    np.testing.assert_array_equal(found, x[:, 1:])


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda m: m.stream(), "all of `source` must be known before the first step"),
        (lambda m: m.generate([[0]], 3), "all of `source` must be known before the first step"),
        (lambda m: m.stream(given={"source": [[1]], "x": [[1]]}), "`x` runs on the stream's own clock"),
        (lambda m: m.stream(given={"source": [[9]]}), "in `given`: the token 9"),
        (lambda m: m.stream(given={"source": [[1]]}, lengths={"x": [1]}), "not of the steps to come"),
        (lambda m: m.stream(given={"source": [[1]]}, read="e"), "`e` is not on the stream's own clock"),
        (lambda m: m.stream(given={"source": [[1]]}).step([1, 2]), "`given` has 1 row, but the steps have 2"),
        (lambda m: m.generate({"source": [[1]]}, 3, given={"source": [[1]]}), "takes a prime for `x`"),
        (lambda m: m.to_onnx("unwritten.onnx", read="c.attention"), "weights of an attention"),
        (lambda m: m({"source": [[1]], "x": [[1]]}, read="q.attention"), "`q` has no attention"),
    ],
)
def test_mistakes(use, message):
    with pytest.raises(ZooError, match=message):
        use(compiled(TRANSLATOR))


def softmax_where(scores, is_seen):
    weights = np.exp(scores) * is_seen
    return weights / weights.sum(-1, keepdims=True)


def test_the_weights_of_an_arrow(target):
    model = compiled("arrow", target, threads=1)
    x, _, lengths = examples(model, [5, 2], [3, 1])
    found = model(x, lengths, read=["c.attention", "q"])
    q = (found["q"] @ model.weights["source->c:query"].T).reshape(2, 3, 2, 3)
    k = (np.nan_to_num(x["source"]) @ model.weights["source->c:key"].T).reshape(2, 5, 2, 3)
    wanted = softmax_where(np.einsum("bthw,bshw->bths", q, k) / 3**0.5, np.arange(5) < [[[[5]]], [[[2]]]])
    wanted[1, 1:] = 0
    assert_close(found["c.attention"], wanted)
    stream = model.stream(read="c.attention", given={"source": x["source"]}, lengths=[5, 2])
    assert_close(stream.step(x["x"][:, 0])["c.attention"], wanted[:, 0])
    assert_close(stream.step(x["x"][:, 1])["c.attention"][0], wanted[0, 1])


def test_the_weights_of_one_attend_among_two_and_ports_in_their_public_order():
    model = compiled("x: input[3] -> h: twice -> y: output[1]")
    found = model(x := normal(1, 18, 3), read=["h.near.attention", "h.q", "h.k"])
    ports = x @ model.weights["x->h"].T + model.weights["h.bias"]
    assert_close(found["h.q"], ports[..., :96])
    q, k = ports[0, :, :96].reshape(18, 3, 16, 2), ports[0, :, 96:].reshape(18, 16, 2)
    back = np.subtract.outer(np.arange(18), np.arange(18))[:, None]
    wanted = softmax_where(np.einsum("tbaw,saw->tabs", q, k).reshape(18, 48, 18), (back >= 0) & (back < 3))
    assert_close(found["h.near.attention"][0], wanted)
    with pytest.raises(ZooError, match=r"`h` has 2 attentions(.|\n)*`h.near.attention`, `h.far.attention`"):
        model(x, read="h.attention")
    with pytest.raises(ZooError, match="grows with each step"):
        model.stream(read="h.near.attention")
