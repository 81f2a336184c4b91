"""Networks with clocks agree with PyTorch, which runs each row alone and so has no padding."""

from itertools import accumulate

import pytest
from clocked import NETWORKS, compiled, examples
from numerics import assert_close
from test_attention_peers import attended, band
from test_peers import F, assert_same_slopes, linear, shared_weights, torch

import nndsl

pytestmark = pytest.mark.peers


def arrow(w, source, x):
    c = attended(w, "source->c", 2, linear(w, x, "x", "q").tanh(), source) + w["c.bias"]
    return linear(w, c.tanh(), "c", "y")


def rotary(w, source, x):
    def turned(a):
        pairs = torch.complex(*a.chunk(2, -1))
        angles = torch.arange(a.shape[2])[:, None] / torch.tensor([1, 3], dtype=float)
        pairs = pairs * torch.polar(torch.ones_like(angles), angles)
        return torch.cat([pairs.real, pairs.imag], -1)

    q, k, v = (
        F.linear(a, w[key], bias).unflatten(2, (2, -1)).transpose(1, 2)
        for a, key, bias in zip(
            (x, source, source), ("x->c.q", "source->c.k", "source->c.v"), w["c.bias"].split([8, 8, 6]), strict=True
        )
    )
    return linear(w, F.scaled_dot_product_attention(turned(q), turned(k), v).transpose(1, 2).flatten(2), "c", "y")


def cycle(w, source, x):
    def encoded(name, steps):
        states = [torch.zeros(1, 1, 4, dtype=float)]
        for now in steps.split(1, 1):
            states.append((linear(w, now, "source", name) + F.linear(states[-1], w[f"{name}@1->{name}"])).tanh())
        return torch.cat(states[1:], 1)

    behind = encoded("behind", source.flip(1)).flip(1)
    memory = encoded("ahead", source) + behind
    d = c = torch.zeros(1, 1, 4, dtype=float)
    found = []
    for now in x.split(1, 1):
        past = F.linear(d, w["d@1->d"]) + F.linear(c, w["c@1->d"])
        d = (linear(w, now, "x", "d") + F.linear(behind[:, :1], w["bridge->d"]) + past).tanh()
        c = (attended(w, "e->c", 1, d, memory) + w["c.bias"]).tanh()
        found.append(linear(w, c, "c", "y"))
    return torch.cat(found, 1)


def blocks(w, source, x):
    memory = linear(w, source, "source", "e").tanh()
    x = linear(w, x, "x", "body.0.x")
    for b in ("body.0", "body.1"):
        own = (attended(w, f"{b}.x->{b}.own", 2, x, x, band(x.shape[1], 99, 0)) + w[f"{b}.own.bias"]).tanh()
        x = own + attended(w, f"{b}.memory->{b}.y", 2, own, memory) + w[f"{b}.y.bias"]
    return linear(w, x, "body.1.y", "y")


def patches(w, image):
    steps = F.conv2d(image, w["image->patch"], w["patch.bias"], stride=2).flatten(2).transpose(1, 2)
    p = F.pad(steps, (0, 0, 1, 0)) + w["p.table"]
    return linear(w, (attended(w, "p->h", 2, p, p) + w["h.bias"]).tanh()[:, 0], "first", "y")


def caption(w, image, x):
    p = image.flatten(2).transpose(1, 2) + w["p.table"]
    c = attended(w, "p->c", 2, linear(w, x, "x", "q").tanh(), p) + w["c.bias"]
    return linear(w, c.tanh(), "c", "y")


@pytest.mark.parametrize(("target", "name"), [*(("reference", name) for name in NETWORKS), ("cpu", "arrow")])
def test_outputs_and_gradients(target, name):
    model = compiled(name, target, threads=1)
    w = shared_weights(model)
    for source, steps in (([7, 1, 4], [2, 3, 1]), ([2, 1, 3], [6, 2, 5])):
        x, y, lengths = examples(model, source, steps)
        found = model(x, lengths)
        assert found.shape == y.shape
        errors = []
        for row in range(3):
            alone = {key: array[row : row + 1] for key, array in x.items()}
            alone |= {key: alone[key][:, : ends[row]] for key, ends in (lengths or {}).items()}
            wanted = globals()[name](w, **{key: torch.tensor(array) for key, array in alone.items()})[0]
            assert_close(found[row, : len(wanted)], wanted.detach())
            assert not found[row, len(wanted) :].any()
            errors.append(((wanted - torch.tensor(y[row, : len(wanted)])) ** 2).sum(-1).reshape(-1))
        assert_same_slopes(model, w, torch.cat(errors).mean(), x, y, lengths)
        for weight in w.values():
            weight.grad = None


def test_the_attention_network_is_luongs_with_input_feeding():
    """Global attention with the "general" score. The paper's W_a and W_c are products of the arrow's projections."""
    model = nndsl.load("attention_network", {"width": 4}).compile("reference")
    model.bind_shapes({"source": [5], "target": [3]})
    w = shared_weights(model)
    query, key, value, out = (w[f"encoded->seen:{name}"] for name in ("query", "key", "value", "out"))
    w_a, w_c = query.T @ key / 2, torch.cat([out @ value, w["decoder->seen"]], 1)

    def gru(name, feeds, x, h):
        parameters = {"weight_ih": torch.cat([w[f"{feed}->{name}"] for feed in feeds], 1), "bias_ih": w[f"{name}.bias"]}
        parameters |= {"weight_hh": w[f"{name}@1->{name}"], "bias_hh": F.pad(w[f"{name}.loop_bias"], (8, 0))}
        return torch.func.functional_call(torch.nn.GRUCell(len(x), 4), parameters, (x, h))

    def read(name, steps):
        start = torch.zeros(4, dtype=float)
        return torch.stack(list(accumulate(steps, lambda h, x: gru(name, ["source"], x, h), initial=start))[1:])

    sources, targets = [[1, 4, 0, 2, 3], [3, 1]], [[0, 2, 1], [0, 1, 2, 2, 1, 0]]
    lengths = {"source": [5, 2], "target": [3, 6]}
    x = {"source": [sources[0], [*sources[1], 0, 0, 0]], "target": [[*targets[0], 0, 0, 0], targets[1]]}
    found = model(x, lengths, read=["following", "seen.attention"])
    losses = []
    for row, (source, target) in enumerate(zip(sources, targets, strict=True)):
        steps = torch.eye(5, dtype=float)[source]
        states = linear(w, read("past", steps), "past", "encoded")
        states = (states + F.linear(read("future", steps.flip(0)).flip(0), w["future->encoded"])).tanh()
        h = attentional = torch.zeros(4, dtype=float)
        for step, token in enumerate(target):
            h = gru("decoder", ["target", "seen@1"], torch.cat([torch.eye(3, dtype=float)[token], attentional]), h)
            alignment = (h @ w_a @ states.T).softmax(0)
            attentional = F.linear(torch.cat([alignment @ states, h]), w_c, w["seen.bias"]).tanh()
            chances = linear(w, attentional, "seen", "following").softmax(0)
            assert_close(found["following"][row, step], chances.detach())
            assert_close(found["seen.attention"][row, step, 0, : len(source)], alignment.detach())
            losses += [-chances[following].log() for following in target[step + 1 : step + 2]]
    assert_same_slopes(model, w, torch.stack(losses).mean(), x, None, lengths)
