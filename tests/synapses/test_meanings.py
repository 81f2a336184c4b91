"""The reference gives what plain NumPy loops give. In those, the pairs that an arrow lacks are masked."""

from collections import defaultdict

import numpy as np
import pytest
from exported import nudged
from numerics import assert_close, dense, normal
from plastic import LENGTHS, NETWORKS, ROWS, STEPS, X, Y, case, model_of, network

import nndsl
from nndsl import ZooError


def oja(w, pre, post, **_):
    return {"w": w + 0.1 * post * (pre - post * w)}


def stdp(w, pre, post, past, **_):
    before, after = 0.95 * past("before") + pre, 0.95 * past("after") + post
    return {"before": before, "after": after, "w": np.ma.clip(w + 0.1 * before * post - 0.2 * after * pre, 0, 1)}


def shaped(w, pre, post, p, **_):
    kept = 1 - p["one"] * p["by_target"][:, None]
    return {"w": kept * w + p["each"] * pre * post * p["by_source"] + p["turned"].T}


def remembering(w, pre, post, past, p, time, port):
    slow = 0.5 * past("slow", 2, p["first"][:, None] + np.arange(w.shape[1])) + past("pre") * port
    return {"slow": slow, "w": 0.8 * w + 0.1 * past("w", 3) + 0.1 * np.sin(slow + time) - 0.1 * past("post", 2)}


def reducing(w, pre, post, **_):
    grown = w + 0.2 * pre * post
    centred = grown - grown.mean(1)[:, None] + 0.1 * grown.mean(0)
    softmax = np.ma.exp(grown) / np.ma.exp(grown).sum(1)[:, None]
    return {"w": centred / np.ma.sqrt((grown**2).sum(1))[:, None] + 0.1 * grown.max(0) + 0.1 * softmax}


def scales(w, pre, post, past, p, **_):
    trace = past("trace") * np.arange(1, 4)[:, None, None] / 4 + pre * post
    mixed = (p["mix"][..., None] * trace).sum(0)
    sources = np.arange(w.shape[1])
    chosen = trace[sources % 3, :, sources].T
    return {"trace": trace, "total": pre.sum(), "w": 0.9 * w + mixed / 5 + chosen / 10 + past("total") / 50}


def dividing(w, pre, post, **_):
    return {"w": 0.5 * w + 0.1 * pre * post / np.linalg.norm(pre) / np.linalg.norm(post)}


def hebbian(w, pre, post, **_):
    return {"w": 0.9 * w + 0.2 * pre * post}


def bounded(w, pre, post, **_):
    return {"w": np.ma.clip(0.9 * w + 0.5 * pre * post, -0.9, 1)}


def simulated(weights, rule, x, key="x->y", delays=0, order=slice(None)):
    """The outputs and weights of `x -> y: output(tanh)` at each step of one sequence. `delays` are by pair."""
    first = np.ma.masked_equal(dense(weights[key]), 0)
    params = {name.removeprefix(f"{key}."): value for name, value in weights.items()}
    history = defaultdict(list)

    def past(name, steps=1, start=0.0):
        return history[name][-steps] if len(history[name]) >= steps else first if name == "w" else start

    for time in range(len(x))[order]:
        then = time - np.asarray(delays)
        pre = np.where(then < 0, 0, x[then.clip(0), np.arange(x.shape[1])])
        port = (past("w") * pre).filled(0).sum(1)[:, None] + weights["y.bias"][:, None]
        ends = {"pre": pre, "post": np.tanh(port)}
        for name, value in (ends | rule(past("w"), **ends, past=past, p=params, time=time, port=port)).items():
            history[name].append(value)
    return np.array(history["post"][order])[..., 0], np.ma.array(history["w"][order])


RULES = {name: globals()[name.split()[0]] for name in NETWORKS if name.split()[0] in globals()}
RULES |= {"units with no pairs": reducing, "one source": shaped, "one target": remembering, "one pair": scales}
RULES |= {"delayed": hebbian, "pair delays": stdp, "pair delays and params": shaped, "backward": remembering}
RULES |= {"tokens": hebbian}


@pytest.mark.parametrize("name", RULES)
def test_outputs_and_weights_follow_the_equations(name):
    model, x = model_of(name), case(name).x["x"]
    (arrow,) = model.spec.graph.connections
    key = arrow.weight
    found = model(x, LENGTHS, read=["y", f"{key}.w"])
    delays = dense(model.weights.delays[key]).astype(int) if arrow.pair_delays else arrow.delay
    order = slice(None, None, -1 if name == "backward" else 1)
    for row, length in enumerate(LENGTHS):
        steps = np.eye(5)[x[row, :length]] if name == "tokens" else x[row, :length].astype(float)
        y, w = simulated(model.weights, RULES[name], steps, key, delays, order)
        assert_close(found["y"][row, :length], y)
        is_sparse = arrow.style.name == "random"
        assert_close(found[f"{key}.w"][row, :length], w.compressed().reshape(length, -1) if is_sparse else w.data)
        assert not any(values[row, length:].any() for values in found.values())


def test_some_units_have_no_pairs():
    exists = dense(model_of("units with no pairs").weights["x->y"]) != 0
    assert not exists.any(1).all()
    assert exists.sum(1).max() > 1


@pytest.mark.parametrize(("name", "key", "rate"), [("self-loop", "h@1->h", 0.2), ("loop line", "h@1->h.x", 0.3)])
def test_a_loop_learns_from_the_layer_a_step_ago(name, key, rate):
    model, x = model_of(name), normal(STEPS, 4)
    w, h = dense(model.weights[key]), np.zeros(5)
    exists = w != 0
    for step, found in zip(x, model(x[None], read="h")["h"][0], strict=True):
        h, before = np.tanh(model.weights["x->h"] @ step + w @ h + model.weights["h.bias"]), h
        w = (0.9 * w + rate * np.outer(h, before)) * exists
        assert_close(found, h)


def test_it_reads_other_values_of_both_ends():
    model = model_of("other values")
    found = model(normal(1, STEPS, 4), read=["a", "a.c", "b.x", "b.inner", "b", "a->b.w"])
    w = model.weights["a->b"]
    for a, c, port, inner, b, changed in zip(*(values[0] for values in found.values()), strict=True):
        assert_close(port, w @ a + model.weights["b.bias"])
        w = 0.9 * w + 0.2 * np.outer(inner, c) - 0.1 * b[:, None]
        assert_close(changed, w)


def test_layers_with_positions_are_read_flat():
    model, x = model_of("images"), normal(ROWS, STEPS, 2, 2, 3)
    flat = network("x: input[12](clock=t) -[shaped]-> h: hidden[8] -[random(0.5), hebbian]-> y: output[4]")
    flat = flat.compile("reference")
    flat.weights.update(model.weights)
    wanted = flat(x.reshape(ROWS, STEPS, -1), read=["y", "x->h.w", "h->y.w"])
    for name, found in model(x, read=list(wanted)).items():
        assert_close(found.reshape(wanted[name].shape), wanted[name])


def test_each_copy_of_a_network_has_its_own_weight():
    model = model_of("sub-networks")
    found = model(normal(1, STEPS, 4), read=["h", "body"])
    y = found["h"][0]
    for copy in ("body.0", "body.1"):
        weights = {"x->y": model.weights[f"{copy}.x->{copy}.y"], "y.bias": model.weights[f"{copy}.y.bias"]}
        y, _ = simulated(weights, hebbian, y)
    assert_close(found["body"][0], y)


def test_values_keep_the_order_of_their_axes():
    x = normal(ROWS, STEPS, 4)
    for name in ("scales full", "scales random"):
        model = model_of(name)
        found = model(x, read=["x->y.trace", "x->y.total", "y"])
        first = x[:, 0, :, None, None] * found["y"][:, 0, None, None] * np.ones((3, 1))  # source, scale, target
        pairs = first.transpose(0, 2, 3, 1)[..., dense(model.weights["x->y"]) != 0]
        assert_close(found["x->y.trace"][:, 0], first if name == "scales full" else pairs)
        assert_close(found["x->y.total"], x.sum(2, keepdims=True))


def test_a_synapse_that_reads_the_target_learns_only_in_training():
    model, x, y = model_of("taught"), normal(1, STEPS, 4), normal(1, STEPS, 3)
    w, bias = model.weights["x->y"], model.weights["y.bias"]
    assert_close(model(x), np.tanh(x @ w.T + bias))
    errors = []
    for pre, target in zip(x[0], y[0], strict=True):
        errors.append(target - np.tanh(w @ pre + bias))
        w = w + 0.1 * np.outer(errors[-1], pre)
    assert model.gradients(x, y)[0] == pytest.approx(np.square(errors).sum() / STEPS, rel=1e-12)
    with pytest.raises(ZooError, match="the synapse of `x->y` rests here"):
        model(x, read="x->y.w")


def test_rls_is_ridge_regression_on_the_steps_so_far():
    model = network(f"{X} -[rls(0.5), init=0]-> y: output[3](bias=false)").compile("reference")
    x, y = normal(STEPS, 4), normal(STEPS, 3)
    fits = (np.linalg.solve(x[:t].T @ x[:t] + 0.5 * np.eye(4), x[:t].T @ y[:t]) for t in range(STEPS))
    errors = [target - pre @ w for pre, target, w in zip(x, y, fits, strict=True)]
    assert model.gradients(x[None], y[None])[0] == pytest.approx(np.square(errors).sum() / STEPS, rel=1e-12)


@pytest.mark.parametrize("statements", [f"x: input[4] -[oja(0.5)]-> {Y}", NETWORKS["after last"]])
def test_with_no_steps_it_carries_through_the_stored_weight(statements):
    model = nudged(network(statements).compile("reference"))
    key = model.spec.graph.connections[-1].weight
    x = normal(ROWS, STEPS, 4)
    found = model(x if model.spec.graph.sequential else x[:, -1])
    assert_close(found, np.tanh(x[:, -1] @ model.weights[key].T + model.weights["y.bias"]))


def test_a_call_leaves_the_stored_weight_alone():
    model, x = model_of("oja"), normal(ROWS, STEPS, 4)
    before, first = model.weights["x->y"], model(x)
    assert np.array_equal(model(x), first)
    assert np.array_equal(model.weights["x->y"], before)


@pytest.mark.parametrize("style", ["full", "random(0.5)"])
def test_each_pair_row_and_step_has_a_draw_of_its_own(style):
    drawing = """synapse drawing {
      start kept = normal(2); kept[target, source] = kept@1; shared[target] = uniform(); w = normal() + shared * 0
    }"""
    model = nndsl.parse(f"{drawing} network N {{ x: input[20](clock=t) -[{style}, drawing]-> y: output[30] }}")
    w, kept, shared = model.compile("reference")(normal(4, 5, 20), read=["x->y.w", "x->y.kept", "x->y.shared"]).values()
    assert len(np.unique(w)) == w.size
    assert (w.mean(), w.std()) == pytest.approx((0, 1), abs=4 / np.sqrt(w.size))
    assert len(np.unique(kept)) == kept[:, 0].size
    assert kept.std() == pytest.approx(2, abs=4 * 2 / np.sqrt(kept[:, 0].size))
    assert shared.shape == (4, 5, 30)


def test_sizes_may_come_from_the_data():
    model = network("x: input(clock=t) -[shaped]-> y: output(tanh)").compile("reference")
    x = normal(1, STEPS, 5)
    model.bind_shapes({"x": [5], "y": [2]})
    assert model.weights["x->y.turned"].shape == (5, 2)
    assert_close(model(x)[0], simulated(model.weights, shaped, x[0])[0])


@pytest.mark.parametrize(
    ("read", "message"),
    [
        ("x->h.v", "`x->h.v` is no value of the synapse of `x->h`"),
        ("x->h", "read one of `x->h.w`"),
        ("x@1->h.w", "did you mean `x->h.w`"),
        ("end->y.w", "`end->y` is a weight that no synapse changes"),
    ],
)
def test_what_cannot_be_read(read, message):
    with pytest.raises(ZooError, match=message):
        model_of("before last")(normal(1, 2, 4), read=read)


def test_a_synapse_may_be_imported_and_may_hide_a_standard_one(tmp_path):
    (tmp_path / "rules.zoo").write_text("function grown(a, b) = a + b\nsynapse oja { w = grown(w@1, pre) }")
    (tmp_path / "net.zoo").write_text(f'import "rules.zoo"\nnetwork N {{ {X} -[oja, init=0]-> y: output[1] }}')
    x = normal(1, STEPS, 4)
    found = nndsl.load(tmp_path / "net.zoo").compile("reference")(x, read="x->y.w")
    assert_close(found["x->y.w"][:, :, 0], x.cumsum(1))


def test_a_layer_that_settles_takes_no_synapse():
    with pytest.raises(ZooError, match="`a` settles, so an arrow into it cannot have a synapse"):
        network("x: input[4] -[oja]-> a: binary[3] <-> b: binary[3] -> y: output[2]").compile("reference")
