"""Attention agrees with PyTorch in float64, in its outputs and its gradients."""

import numpy as np
import pytest
from numerics import assert_close, normal
from test_peers import F, assert_same_slopes, linear, nn, shared_weights, squared_error, torch

pytestmark = pytest.mark.peers


def attended(w, key, heads, query, source, allowed=None):
    """`allowed` says which steps each step sees."""
    q, k, v = (
        F.linear(x, w[f"{key}:{name}"]).unflatten(2, (heads, -1)).transpose(1, 2)
        for name, x in (("query", query), ("key", source), ("value", source))
    )
    return F.linear(F.scaled_dot_product_attention(q, k, v, allowed).transpose(1, 2).flatten(2), w[f"{key}:out"])


def assert_agrees(model, forward, x):
    weights = shared_weights(model)
    prediction = forward(weights, torch.tensor(x))
    assert_close(model(x), prediction.detach())
    y = normal(*prediction.shape, seed=1)
    assert_same_slopes(model, weights, squared_error(prediction, y) / x.shape[1], x, y)


def band(steps, before, after):
    return torch.ones(steps, steps, dtype=bool).triu(-before).tril(after)


@pytest.mark.parametrize(("heads", "width", "steps"), [(1, 1, 1), (3, 3, 7), (2, 34, 33), (2, 160, 150)])
@pytest.mark.parametrize(
    ("arguments", "backward", "before", "after"),
    [
        ("causal=true", "false", 999, 0),
        ("causal=false", "false", 999, 999),
        ("causal=true, window=5", "false", 4, 0),
        ("causal=false, window=100", "false", 99, 99),
        ("causal=true, window=1", "false", 0, 0),
        ("causal=true, window=6", "true", 0, 5),
    ],
)
def test_which_steps_are_seen(build, heads, width, steps, arguments, backward, before, after):
    model = build(
        f"x: input[5] -> h: hidden[9] -[attention({heads}, {arguments})]-> y: output[{width}](backward={backward})"
    )

    def forward(w, x):
        h = linear(w, x, "x", "h").tanh()
        return attended(w, "h->y", heads, h, h, band(steps, before, after)) + w["y.bias"]

    assert_agrees(model, forward, normal(3, steps, 5))


def test_cross_attention_over_ragged_rows_is_pytorchs_module(build):
    model = build("x: input[5] -[attention(4, causal=false, query=q)]-> y: output[12](bias=false); q: input[12]")
    w, lengths = shared_weights(model), np.array([40, 1, 33, 16])
    x, q, y, padding = normal(4, 40, 5), normal(4, 40, 12), normal(4, 40, 12, seed=1), np.arange(40) >= lengths[:, None]
    module = nn.MultiheadAttention(12, 4, bias=False, kdim=5, vdim=5, batch_first=True)
    names = {"q_proj_weight": "query", "k_proj_weight": "key", "v_proj_weight": "value", "out_proj.weight": "out"}
    given = torch.tensor(q), torch.tensor(x), torch.tensor(x), torch.tensor(padding)
    found, _ = torch.func.functional_call(module, {theirs: w[f"x->y:{ours}"] for theirs, ours in names.items()}, given)
    x[padding] = q[padding] = y[padding] = np.nan
    assert_close(model({"x": x, "q": q}, lengths), found.detach().numpy() * ~padding[..., None])
    assert_same_slopes(
        model, w, squared_error(found[torch.tensor(~padding)], y[~padding]), {"x": x, "q": q}, y, lengths
    )


def test_a_tied_attention_into_two_ports(build):
    cell = "cell gated { ports gate, x; out = sigmoid(gate) * x }"
    arrow = "attention(2, causal=true)"
    model = build(
        f"x: input[6] -[{arrow}, name=w]-> a: gated -[{arrow}, tied(w)]-> b: gated -[identity]-> y: output", cell
    )

    def forward(w, x):
        for name in "ab":
            gate, value = (attended(w, "w", 2, x, x, band(9, 9, 0)) + w[f"{name}.bias"]).chunk(2, 2)
            x = gate.sigmoid() * value
        return x

    assert_agrees(model, forward, normal(3, 9, 6))


@pytest.mark.parametrize(("window", "query"), [(99, ""), (18, ""), (3, ", query=x")])
def test_a_layer_that_attends_to_its_own_past(build, window, query):
    loop = f"h -[attention(2, causal=true, window={window}{query}), delayed]-> h"
    model = build(f"x: input[5] -> h: hidden[38] -[identity]-> y: output; {loop}")

    def forward(w, x):
        past = [torch.zeros(len(x), 1, 38, dtype=float)]
        for now in x.split(1, 1):
            recalled = attended(w, "h@1->h", 2, now if query else past[-1], torch.cat(past[-window:], 1))
            past.append((linear(w, now, "x", "h") + recalled).tanh())
        return torch.cat(past[1:], 1)

    assert_agrees(model, forward, normal(3, 35, 5))
