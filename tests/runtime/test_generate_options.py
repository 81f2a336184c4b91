"""`given`, `until`, `top_k` and `top_p` of `generate`."""

import numpy as np
import pytest
from numerics import assert_close, normal

import nndsl
from nndsl import ZooError
from nndsl.graph.ir import Trend
from nndsl.runtime.engine import CompiledProgram
from nndsl.runtime.inputs.preparation import Scaling

CHAIN = "x: tokens[4] -> y: output(softmax, target=next(x))"
SHOP = "sales: input[1] -> h: gru[3] -> y: output(target=next(sales)); offer: input[2] -> h; day: tokens[3] -> h"
LOGITS = np.log([0.05, 0.3, 0.15, 0.01, 0.15, 0.25, 0.09])
AFTER_ONE = np.nextafter(np.float32(1), np.float32(2))


def reference(statements):
    return nndsl.parse(f"network Test {{ {statements} }}").compile("reference")


def with_logits(target, logits):
    model = nndsl.parse(f"network Test {{ {CHAIN.replace('4', str(len(logits)))} }}").compile(target, threads=1)
    model.weights.update({"x->y": np.zeros((len(logits),) * 2), "y.bias": logits})
    return model


def chances_of(logits, temperature=1.0, top_k=None, top_p=None):
    """By sorting, which the program does not do."""
    chances = np.exp((logits - logits.max()) / temperature)
    falling = np.sort(logits)[::-1]
    if top_k:
        chances[logits < falling[:top_k][-1]] = 0
    if top_p:
        chances[logits < falling[np.searchsorted(np.cumsum(np.sort(chances)[::-1]), top_p * chances.sum())]] = 0
    return chances / chances.sum()


def check_frequencies(target, logits, rows, steps, **options):
    drawn = with_logits(target, logits).generate(np.zeros((rows, 1), int), steps, seed=0, **options)
    counts, expected = np.bincount(drawn.ravel(), minlength=len(logits)), drawn.size * chances_of(logits, **options)
    assert np.array_equal(counts > 0, expected > 0)
    assert (np.abs(counts - expected) <= 4 * np.sqrt(expected)).all()


@pytest.mark.parametrize(
    "options",
    [
        {"top_k": 1},
        {"top_k": 2, "temperature": 0.3},
        {"top_k": 3},  # the third ties with the fourth
        {"top_k": 10**30},
        {"top_p": 1e-50},
        {"top_p": 0.5},
        {"top_p": 0.6},
        {"top_p": 0.9},
        {"top_p": 0.9, "temperature": 0.5},
        {"top_k": 5, "top_p": 0.57},  # two classes hold that share of the five, but not of all
    ],
    ids=str,
)
def test_classes_are_drawn_from_the_truncated_softmax(target, options):
    check_frequencies(target, LOGITS, 2000, 2, **options)


@pytest.mark.parametrize("top_k", [2, 3, 4, 5, 6])
def test_top_k_tells_neighbouring_floats_apart_at_any_scale(target, top_k):
    logits = np.array([0, -1e-15, -1e-9, -1, -AFTER_ONE, -1e9, -1e12])
    check_frequencies(target, logits, 200, 1, top_k=top_k, temperature=1e20)


def test_the_cuts_keep_the_likeliest_at_temperature_zero_and_change_no_draw_when_wide(target):
    model = with_logits(target, LOGITS)
    assert (model.generate([[0]], 5, temperature=0, top_k=3, top_p=0.9) == 1).all()
    assert np.array_equal(model.generate([[0]], 20, top_k=7, top_p=1, seed=1), model.generate([[0]], 20, seed=1))


def test_a_new_k_or_p_compiles_nothing(monkeypatch):
    model = reference(CHAIN)
    model.generate([[0]], 1, top_k=2, top_p=0.5)
    monkeypatch.setattr(model.engine, "compile", None)
    assert model.generate([[0]], 2, top_k=3, top_p=0.7).shape == (1, 2)


def test_a_cut_does_not_hide_nan():
    model = reference("x: tokens[4] -> h: hidden[4](sqrt, bias=-100) -> y: output(softmax, target=next(x))")
    with pytest.raises(ZooError, match="is NaN"):
        model.generate([[0]], 2, top_k=2, top_p=0.5)


def test_given_inputs_are_read_as_in_a_call(build):
    model = build(SHOP)
    model.bind_trends({"sales": Trend((4,), (0.0,)), "offer": Trend((3, 0), (0.0, 0.0))})
    model.preparation.scaling |= dict.fromkeys(["sales", "y", "offer"], Scaling(np.array(1.0), np.array(2.0)))
    known, sales = {"offer": normal(2, 9, 2), "day": np.arange(18).reshape(2, 9) % 3}, normal(2, 4, 1)
    prime = {"sales": sales} | {name: x[:, :4] for name, x in known.items()}
    for step in range(4, 9):
        forecast = model({"sales": sales} | {name: x[:, :step] for name, x in known.items()})
        sales = np.concatenate([sales, forecast[:, -1:]], 1)
    assert_close(model.generate(prime, 5, given={name: x[:, 4:] for name, x in known.items()}), sales[:, 4:])
    assert model.generate(prime, 0, given={name: x[:, :0] for name, x in known.items()}).shape == (2, 0, 1)


def test_given_values_replace_a_forecast():
    model = reference("a: input[1] -[identity]-> p: output(target=next(b)); b: input[1] -> q: output(target=next(a))")
    assert model.generate({"a": [[[1]]], "b": [[[0]]]}, 3, given={"a": [[[2], [3], [4]]]}).ravel().tolist() == [1, 2, 3]


def counter(statements=CHAIN):
    model = reference(statements)
    model.weights["x->y"] = np.roll(np.eye(4), 1, 0)
    return model


def test_a_row_ends_at_its_token_and_the_work_with_the_last_row(monkeypatch):
    model = counter(f"{CHAIN}; z: input[1] -[identity]-> w: output(target=next(z), bias=1)")
    steps, run = [], CompiledProgram.run
    monkeypatch.setattr(CompiledProgram, "run", lambda *given: steps.append(given[1].extents.steps) or run(*given))
    found = model.generate({"x": [[0, 1], [3, 3]], "z": np.zeros((2, 2, 1))}, 1000, until=3, temperature=0)
    assert found["x"].tolist() == [[2] + [3] * 999, [0, 1, 2] + [3] * 997]
    assert found["z"][..., 0].tolist() == [[1, 2] + [0] * 998, [1, 2, 3, 4] + [0] * 996]
    assert sum(steps) <= 2 + 4 + 16


def test_each_row_repeats_the_first_of_several_ends_that_it_meets():
    found = counter().generate([[0], [2], [3]], 40, until=[3, 2], temperature=0)
    assert found.tolist() == [[1] + [2] * 39, [3] * 40, [0, 1] + [2] * 38]


def test_until_changes_no_draw_before_the_end(target):
    model, prime = with_logits(target, LOGITS), np.full((6, 20), 3)
    wanted = model.generate(prime, 70, seed=2)
    wanted[np.cumsum(wanted == 3, 1) > 0] = 3
    assert 0 < (wanted[:, -1] == 3).sum() < 6
    assert np.array_equal(model.generate(prime, 70, seed=2, until=3), wanted)


def test_a_text_stops_before_its_end():
    model = counter()
    model.preparation.vocabulary = "abc\n"
    assert [model.generate("\n", 9, temperature=0, until=end) for end in ("\n", 1, "a")] == ["abc", "a", ""]
    assert model.generate("\n", 2, temperature=0, until="\n") == "ab"
    for wrong in ("z", "ab", ""):
        with pytest.raises(ZooError, match="one character of the training text"):
            model.generate("a", 1, until=wrong)


PAST = {"sales": normal(1, 2, 1), "offer": normal(1, 2, 2), "day": [[0, 1]]}
COMING = {"offer": normal(1, 3, 2), "day": [[2, 0, 1]]}


@pytest.mark.parametrize(
    ("network", "options", "message"),
    [
        (CHAIN, {"top_k": 0}, "`top_k` must be a whole number, at least 1"),
        (CHAIN, {"top_p": 0}, "`top_p` must be a number above 0"),
        (CHAIN, {"top_p": np.nan}, "`top_p` must be a number above 0"),
        (CHAIN, {"until": 4}, "from 0 to 3, not 4"),
        (CHAIN, {"until": "a"}, "from 0 to 3, not 'a'"),
        (CHAIN, {"given": {"x": [[0, 0, 0]]}}, "nothing to generate"),
        (SHOP, {}, "no output foresees the input `offer`"),
        (SHOP, {"given": [1]}, "must be a dict"),
        (SHOP, {"given": COMING | {"h": [1]}}, "`h` is not a layer that takes given values"),
        (SHOP, {"given": COMING | {"offer": normal(1, 5, 2)}}, r"shape \(1, 3, 2\), not \(1, 5, 2\)"),
        (SHOP, {"given": COMING | {"day": [[0, 7, 0]]}}, "in `given`.*the token 7 at row 0, step 1"),
        (SHOP, {"given": COMING, "top_k": 2}, "forecasts numbers"),
        (SHOP, {"given": COMING, "until": 0}, "this network has none"),
    ],
)
def test_mistakes(network, options, message):
    with pytest.raises(ZooError, match=message):
        reference(network).generate(PAST if network == SHOP else [[0]], 3, **options)
