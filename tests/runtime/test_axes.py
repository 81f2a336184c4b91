"""What a cell's axes, indexes, first values and newer functions mean, against NumPy and SciPy."""

import time

import numpy as np
import pytest
import scipy.special
import scipy.stats
from numerics import assert_close, normal

import nndsl


def compiled(cell, layer="c[6]", target="reference", feed="x: input[6] -[identity]->", **options):
    text = f"cell c {{ {cell} }} network N {{ {feed} h: {layer} -[identity]-> y: output }}"
    return nndsl.parse(text).compile(target, **options)


def value_of(lines, x, target="reference"):
    """`v`, where the six units of `x` are the port `m[a, b]`, of 2 by 3."""
    model = compiled(f"axes a = 2, b = 3, other = 3; ports m[a, b]; {lines}; out[a, b] = m", target=target)
    return model(x, read="h.v")["h.v"]


MEANINGS = {
    "v = sum(m, a)": lambda m: m.sum(1),
    "v[] = mean(m, b, a)": lambda m: m.mean((1, 2)),
    "v = max(m, a, b)": lambda m: m.max((1, 2))[:, None].repeat(6, 1),
    "v = min(m, b)": lambda m: m.min(2),
    "v = product(m, b)": lambda m: m.prod(2),
    "v = logsumexp(m, a)": lambda m: scipy.special.logsumexp(m, 1),
    "v = log_softmax(m, b)": lambda m: scipy.special.log_softmax(m, 2),
    "v[b, a] = softmax(m, a)": lambda m: scipy.special.softmax(m, 1).swapaxes(1, 2),
    "v = sum(m * m[b=other], a)": lambda m: m.swapaxes(1, 2) @ m,
    "v = m[b=(b + 1) % size(b)]": lambda m: np.roll(m, -1, 2),
    "v = m[b=b - 1, a=1]": lambda m: np.pad(m[:, 1, :2], [(0, 0), (1, 0)]),
    "v = m[a=unit / 3, b=unit % 3]": lambda m: m,
    "v = m[b=2 * (m[b=0] > 0)]": lambda m: np.where(m[..., 0] > 0, m[..., 2], m[..., 0]),
    "v[a, other] = 10 * a + size(b)": lambda m: np.tile([3.0, 3, 3, 13, 13, 13], (len(m), 1)),
    "v = (7 * m) % -2": lambda m: (7 * m) % -2,
}


@pytest.mark.parametrize("lines", MEANINGS)
def test_an_equation_gives_what_numpy_gives(lines):
    x = normal(4, 6)
    assert_close(value_of(lines, x), MEANINGS[lines](x.reshape(4, 2, 3)).reshape(4, -1))


@pytest.mark.parametrize(("name", "low"), [("expm1", -100), ("log1p", -0.999)])
def test_a_function_near_zero_is_right_to_its_own_size(name, low, target):
    x = np.float32([[low, -1e-3, -1e-12, 1e-20, 3e-8, 0.4], [1e-5, 0.6, 1, 20, 80, -0.4]])
    found = compiled(f"ports x; out = {name}(x)", target=target)(x)
    np.testing.assert_allclose(found, getattr(np, name)(x.astype(float)), rtol=1e-6)


@pytest.mark.parametrize(
    ("out", "slope"),
    [
        ("expm1(p)", np.exp),
        ("log1p(p)", lambda p: 1 / (1 + p)),
        ("p * detach(p)", lambda p: p),
        ("product(p) / 6", lambda p: np.array([np.delete(p, n).prod() for n in range(6)])),
        ("where(p > 0, sum(sqrt(p) * w, a), 0)", lambda p: np.where(p > 0, 1 / np.sqrt(abs(p) + (p == 0)), 0)),
    ],
)
def test_a_gradient_is_its_closed_form(out, slope):
    text = f"""
    function plain(prediction, target) = prediction
    cell c {{ axes a = 2; ports x; param p = 0; param w[a] = 1; out = {out} + 0 * x }}
    network N {{ x: input[6] -[identity]-> h: c -[identity]-> y: output(loss=plain) }}"""
    model = nndsl.parse(text).compile("reference")
    model.weights["h.p"] = p = np.array([0.5, -0.25, 0, 2, 0.125, 1.5])
    gradients = model.gradients(np.zeros((1, 6)), np.zeros((1, 6)))[1]
    assert_close(gradients["h.p"], slope(p))
    assert np.isfinite(gradients["h.w"]).all()


def test_a_position_of_nan_gives_nan_and_no_other_place_leaks(target):
    x = np.array([[np.nan, 1, 2, 1, 5, np.inf], [7, 1, 2, -0.5, 5, np.nan]])
    np.testing.assert_array_equal(value_of("v = m[b=m[b=0]]", x, target), [[np.nan, 5], [0, 0]])


def test_a_table_is_read_by_time_and_is_zero_past_its_end(target):
    model = compiled(
        "axes place = 3; ports x; param t[place, unit] = 10 * place + unit; out = t[place=time] + x", target=target
    )
    wanted = np.pad(np.add.outer([0, 10, 20], np.arange(6.0)), [(0, 2), (0, 0)])
    np.testing.assert_array_equal(model(np.zeros((1, 5, 6)))[0], wanted)


@pytest.mark.parametrize("rate", [0, 0.05, 2, 9.9, 10, 400])
def test_poisson_draws_have_its_distribution(rate, target):
    draws = compiled("ports x; out = poisson(x)", target=target)(np.full((20_000, 6), rate)).ravel()
    counts = np.arange(draws.max() + 2)
    gaps = np.searchsorted(np.sort(draws), counts, "right") / len(draws) - scipy.stats.poisson.cdf(counts, rate)
    assert abs(gaps).max() < 1.95 / np.sqrt(len(draws))  # Kolmogorov's bound, at a level of 0.001
    assert draws.max() <= scipy.stats.poisson.isf(1e-9, rate)


def test_a_param_may_start_as_any_expression_and_be_fixed():
    lines = "axes a = 400; ports x; param w[a, unit] = log(uniform(1 + unit, 2 + unit)); fixed param f[] = size(a) / 8"
    model = compiled(f"{lines}; out = x * f + mean(w, a)")
    within = np.exp(model.weights["h.w"]) - 1 - np.arange(6)
    assert within.shape == (400, 6)
    assert scipy.stats.kstest(within.ravel(), "uniform").pvalue > 0.001
    model.fit(normal(8, 6), normal(8, 6), epochs=1)
    assert model.weights["h.f"].tolist() == [50]
    assert not np.array_equal(np.exp(model.weights["h.w"]) - 1 - np.arange(6), within)


def test_a_start_may_read_a_param_and_draws_once_for_each_sequence():
    model = compiled("ports x; param p = unit; start out = p + uniform(0, 0.5); out = out@1 + x")
    out = model(np.zeros((50, 3, 6)))
    assert (out == out[:, :1]).all()
    assert len(np.unique(out)) == 300
    assert (np.floor(2 * out) == 2 * np.arange(6)).all()


@pytest.mark.parametrize("style", ["full", "random(0.9)", "conv(1)", "deconv(1)"])
def test_a_weights_rows_go_port_after_port(style):
    is_spatial = "conv" in style
    cell = "axes a = 2; ports p[a, unit], one[], q[a]; out = sum(p * q, a) + one"
    model = compiled(cell, "c[3]", feed=f"x: input[4{', 1' * is_spatial}] -[{style}]->")
    weight = model.weights["x->h"]
    weight = weight.toarray() if "random" in style else weight.squeeze().T if "deconv" in style else weight.squeeze()
    model.weights["h.bias"] = bias = normal(9)
    x = normal(5, 4)
    p, one, q = np.split(x @ weight.T + bias, [6, 7], 1)
    found = model(x[..., None] if is_spatial else x)
    assert_close(found.reshape(5, 3), np.einsum("nau,na->nu", p.reshape(5, 2, 3), q) + one)


def test_a_value_too_large_for_memory_is_refused_quickly_at_its_line(target, monkeypatch):
    monkeypatch.setattr("nndsl.memory.free_memory", lambda: 10**9)
    model = compiled(
        "axes a = 18000, b = 18000; ports x\nhuge = huge@1 + a * b * x\nout = sum(huge, a, b)", target=target
    )
    began = time.perf_counter()
    with pytest.raises(nndsl.ZooError, match=r"`h\.huge`.* would take") as refusal:
        model(np.ones((1, 2, 6)))
    assert refusal.value.span.line == 2
    assert time.perf_counter() - began < 5


@pytest.mark.parametrize(
    ("weights", "subscripts"),
    [("a, c", "...hac,ac->...h"), ("c, b", "...hac,cb->...hab"), ("b, h, c", "...hac,bhc->...hab")],
)
def test_a_contraction_with_a_param_is_numpys_einsum(weights, subscripts, target):
    """The last two are large enough to become GEMMs: one for all heads, and one for each."""
    summed = "a, c" if weights == "a, c" else "c"
    cell = (
        f"axes h = 2, a = 3, b = 17, c = 16; ports x[h, a, c]; param w[{weights}] = normal(1); v = sum(w * x, {summed})"
    )
    model = compiled(f"{cell}; out = sum(x, h, a, c)", "c[1]", target, feed="x: input[96, 2] -[identity]->")
    x = normal(4, 96, 2)
    wanted = np.einsum(subscripts, x.swapaxes(1, 2).reshape(4, 2, 2, 3, 16), model.weights["h.w"])
    assert_close(model(x, read="h.v")["h.v"], wanted.reshape(4, 2, -1).swapaxes(1, 2))


@pytest.mark.parametrize(("penalty", "total"), [("mean(x + 1)", 1), ("a + 0 * sum(x)", 3), ("x + a", 18)])
def test_a_penalty_is_summed_over_its_own_axes(penalty, total):
    assert compiled(f"axes a = 3; ports x; out = x; penalty {penalty}").loss(*np.zeros((2, 4, 6))) == total


@pytest.mark.parametrize(
    "out",
    ["tanh(q / w + table[a=time]) + 0 * attend(q, k, k, causal=false)", "attend(q, k, k, causal=false) * (q / w)"],
)
def test_a_nan_in_the_padding_reaches_no_gradient(out):
    """There both `q` and `w` are masked to 0."""
    network = nndsl.parse(f"""
    cell c {{ axes a = 3; ports q, k; param w = 1; param table[a] = 1; out = {out} }}
    network N {{ x: input[3] -> h.q; h: c[2] -> y: output[2]; s: input[2](clock=source) -> h.k }}""")
    model = network.compile("reference")
    gradients = model.gradients({"x": normal(2, 3, 3), "s": normal(2, 5, 2)}, normal(2, 3, 2))[1]
    assert all(np.isfinite(values).all() for values in gradients.values())


@pytest.mark.parametrize(("along", "axis"), [("a, b", (1, 2)), ("b", 2), ("a", 1)])
def test_an_output_with_a_softmax_along_its_axes_has_cross_entropy(along, axis, target):
    text = f"""cell c {{ role output; axes a = 2, b = 3; ports x[a, b]; out[a, b] = softmax(x, {along}) }}
    network N {{ x: input[6] -[identity]-> y: c[6] }}"""
    x = 40 * normal(4, 2, 3)
    y = scipy.special.softmax(normal(4, 2, 3, seed=1), axis)
    found = nndsl.parse(text).compile(target).loss(x.reshape(4, 6), y.reshape(4, 6))
    assert found == pytest.approx(-(y * scipy.special.log_softmax(x, axis)).sum() / 4, rel=1e-5)


@pytest.mark.parametrize("final", ["softmax", "log_softmax"])
def test_classes_along_an_axis_are_drawn_and_scored_by_their_chances(final):
    text = f"""cell c {{ role output; axes a = 3; ports x[a]; out = {final}(x, a) }}
    network N {{ x: tokens[3] -> y: c[3](target=next(x)) }}"""
    model = nndsl.parse(text).compile("reference")
    model.weights["x->y"] = np.zeros((3, 3))
    model.weights["y.bias"] = np.log([0.9, 0.05, 0.05])
    assert (model.generate(np.zeros((2000, 1), int), 1)[:, -1] == 0).mean() == pytest.approx(0.9, abs=0.03)
    assert model.loss(np.zeros((1, 2), int)) == pytest.approx(-np.log(0.9))


def test_a_position_that_rounds_to_just_short_of_a_place_reads_that_place(target):
    model = compiled("axes a = 100; ports x; param t[a] = a; out = x + t[a=time / 100 * size(a)]", target=target)
    assert_close(model(np.zeros((1, 100, 6)))[0, :, 0], np.arange(100))


@pytest.mark.parametrize("divisor", [3, 49, -7])
def test_a_remainder_stays_below_its_divisor(divisor, target):
    x = np.float32([[1e8, 1e10, -1e9, 49, 98, 49 * 3]])
    found = compiled(f"ports x; out = x % {divisor}", target=target)(x)
    assert ((found / divisor >= 0) & (found / divisor < 1)).all()
    assert_close(found[:, 3:], x[:, 3:] % divisor)


def test_the_logsumexp_of_infinities_is_infinite(target):
    x = np.float32([[0, 0, 0, 1, 0, np.inf]])
    assert value_of("v = logsumexp(log(m), b)", x, target).tolist() == [[-np.inf, np.inf]]


def test_a_running_value_with_no_axes_meets_any_axis():
    cell = "axes a = 6; ports x[a]; running m = batch_mean(mean(x, a)); out = x - m"
    model = compiled(cell, "c[6]")
    x = normal(4, 6) + 2
    assert model.gradients(x, np.zeros((4, 6)))[0] == pytest.approx(((x - x.mean()) ** 2).sum() / 4)
    model.weights["h.m"] = np.full(6, 2)
    assert_close(model(x), x - 2)


def test_a_port_that_only_gives_an_index_is_refused_training():
    text = """cell c { axes a = 4; ports m[a], p[]; out = m[a=4 * sigmoid(p)] }
    network N { x: input[2] -> h: c[1] -> y: output[1] }"""
    with pytest.raises(nndsl.ZooError, match="since an index in `h` has no slope"):
        nndsl.parse(text).compile("reference").fit(normal(4, 2), normal(4, 1))


def test_a_running_value_on_the_keys_clock_is_averaged_over_the_keys():
    model = nndsl.parse("""
    cell c { ports q, k; running m = batch_mean(k); out = attend(q, k, k - m, causal=false) }
    network N { x: input[3] -> h.q; h: c[2] -> y: output[2]; s: input[2](clock=source) -[identity]-> h.k }""").compile()
    s = normal(2, 4, 2) + 3
    model.fit({"x": normal(2, 7, 3), "s": s}, normal(2, 7, 2), epochs=1)
    assert_close(model.weights["h.m"], 0.1 * s.mean((0, 1)))
