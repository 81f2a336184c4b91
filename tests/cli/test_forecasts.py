"""A column of a table, foreseen."""

import json
from pathlib import Path

import numpy as np
import pytest
from cli.printed import TO_MODEL, number_in, write_table

import nndsl

RESERVOIR = """network A {
  u: input -[fixed, init=uniform(-0.5, 0.5)]-> r: leaky[60](tanh, 0.5) -> y: output(target=next(u))
  r -[random(0.1), delayed, fixed, radius=0.9]-> r
  train ridge(alpha=0.01, washout=40)
}"""
TRAIN, RUN = f"train a.zoo --data s.csv {TO_MODEL}", "run m.safetensors --input s.csv"
RISING = 300 + np.arange(440) / 10 + 3 * np.sin(np.arange(440) * np.pi / 10)


@pytest.fixture(autouse=True)
def reservoir(nndsl_says):
    Path("a.zoo").write_text(RESERVOIR)


def write_series(values):
    write_table("s.csv", year=1500 + np.arange(len(values)), level=["" if np.isnan(v) else v for v in values])


def test_a_reservoir_learns_from_the_whole_series_at_once(nndsl_says):
    wave = np.sin(np.arange(100) / 2)
    write_series(wave)
    assert nndsl_says(TRAIN).out.startswith("trained on 100 steps by `ridge`")
    direct = nndsl.parse(RESERVOIR).compile("reference")
    direct.fit(((wave - wave.mean()) / wave.std())[None, :, None])
    np.testing.assert_allclose(nndsl.load_model("m.safetensors").weights["r->y"], direct.weights["r->y"], atol=1e-5)
    assert "at least 42" in nndsl_says(f"{TRAIN} --window 30", 1).err


def test_a_missing_target_costs_a_reservoir_only_its_own_step(nndsl_says):
    u = np.random.default_rng(0).normal(size=60)
    write_table("s.csv", u=u, twice=["" if n % 9 == 4 else 2 * u[n - 1] for n in range(60)])
    Path("a.zoo").write_text("network A { u: input -[delayed]-> y: output; train ridge(washout=1) }")
    trained = nndsl_says(f"{TRAIN} --predict twice --holdout 0.25")
    assert "learned nothing from 5 steps" in trained.err
    assert float(trained.out.split("RMSE ")[1].split()[0]) < 1e-4


def test_a_trend_is_followed_beyond_all_that_training_saw(nndsl_says):
    write_series(RISING[:400])
    flat = nndsl_says(f"{TRAIN} --holdout 0.3 --trend 0")
    trained = nndsl_says(f"{TRAIN} --holdout 0.3")
    assert "`level` has a trend" in trained.err
    assert 10 * number_in("RMSE #", trained.out) < min(number_in("RMSE #", flat.out), number_in("step: #", trained.out))
    made = np.array(nndsl_says(f"{RUN} --generate 40").out.split()[1:], float)
    np.testing.assert_allclose(made, RISING[400:], atol=0.3)
    np.save("s.npy", RISING[:400])
    nndsl_says("run m.safetensors --input s.npy --generate 40 -o made.npy")
    np.testing.assert_allclose(np.load("made.npy")[:, 0], made, rtol=1e-6)


BOUNDED = """network A {
  u: input -> h: gru[6] -> y: output(tanh, target=next(u))
  train backprop(optimizer=adam(0.02), epochs=10)
}"""


@pytest.mark.parametrize("spec", [RESERVOIR, BOUNDED], ids=["ridge", "backprop"])
def test_python_follows_a_trend_as_the_command_line_does(nndsl_says, target, spec):
    Path("a.zoo").write_text(spec)
    series = np.column_stack([1e7 + RISING[:200], np.cos(np.arange(200.0))])
    write_table("s.csv", level=series[:, 0], wave=series[:, 1])
    nndsl_says(f"{TRAIN} --target {target}")
    assert "far from" not in nndsl_says(f"{RUN} -o out.npy").err
    nndsl_says(f"{RUN} --generate 10 -o made.npy")
    model, x, forecasts = nndsl.load_model("m.safetensors", target), series[None], np.load("out.npy")
    assert model.spec.trends["u"].steps == (25, 0)
    assert np.abs(forecasts[60:-1, 0] - series[61:, 0]).max() < 5

    def same(found, wanted):
        np.testing.assert_allclose(found, wanted, rtol=0, atol=2e-3)

    for _ in range(2):  # a call that repeats takes a quicker way
        same(model(x)[0], forecasts)
    stream = model.stream()
    same(stream.run(x[:, :190])[0], forecasts[:190])
    same([stream.step(x[:, step])[0] for step in range(190, 200)], forecasts[190:])
    same(model.generate(x, 10)[0], np.load("made.npy"))
    same(model(np.concatenate([x, model.generate(x, 10)], 1))[0, 199:-1], np.load("made.npy"))
    same(model(x, read="u")["u"], x)
    padded = np.where(np.arange(200)[:, None] < 70, x, np.nan)
    same(model(np.concatenate([x, padded]), [200, 70])[1], np.where(np.isnan(padded[0]), 0, forecasts))
    errors = (forecasts[:-1] - series[1:]) / model.preparation.scaling["y"].spread
    assert model.loss(x) == pytest.approx((errors**2).sum(1).mean(), rel=1e-2, abs=1e-5)
    higher = nndsl.load_model("m.safetensors", target)
    model.fit(x[:, :100])
    higher.fit(x[:, :100] + np.array([5, 0]))
    assert np.abs(model(x)[0] - forecasts).max() > 2e-3
    same(higher(x[:, :100]), model(x[:, :100]))


def test_gaps_are_counted_and_not_scored(nndsl_says):
    values = np.where(np.isin(np.arange(200), [0, 50, 170, 171, 190]), np.nan, RISING[:200])
    write_series(values)
    trained = nndsl_says(f"{TRAIN} --holdout 0.2")
    assert "filled 5 missing cells: 5 in `level` with the value before" in trained.err
    nndsl_says(f"{RUN} -o out.npy")
    errors = np.load("out.npy")[159:-1, 0] - values[160:]
    assert number_in("RMSE # over 37 values", trained.out) == pytest.approx(np.nanmean(errors**2) ** 0.5, rel=1e-4)
    changes = np.diff(values[159:][~np.isnan(values[159:])])
    assert number_in("last step: #", trained.out) == pytest.approx(np.mean(changes**2) ** 0.5, rel=1e-4)


def test_no_later_value_changes_the_model_or_a_forecast(nndsl_says):
    files, forecasts = [], []
    for jump in (0, 500):
        values = RISING[:200] + jump * (np.arange(200) > 171)
        values[[159, 170, 171]] = np.nan
        write_series(values)
        nndsl_says(f"{TRAIN} --holdout 0.2")
        nndsl_says(f"{RUN} -o out.npy")
        files.append(Path("m.safetensors").read_bytes())
        forecasts.append(np.load("out.npy"))
    assert files[0] == files[1]
    np.testing.assert_array_equal(forecasts[0][:172], forecasts[1][:172])
    assert forecasts[0][172] != forecasts[1][172]


def test_a_model_whose_recipe_has_only_the_first_fields_means_the_same(nndsl_says):
    write_series(RISING[:100])
    nndsl_says(f"{TRAIN} --trend 0")
    before, model = nndsl_says(RUN).out, nndsl.load_model("m.safetensors", "reference")
    column = {"name": "level", "fill": 305.0, "categories": None}
    model.preparation.columns = {"columns": [column], "predicted": [], "window": 25}
    model.save("m.safetensors")
    assert nndsl_says(RUN).out == before


def test_shops_that_drift_at_their_own_levels_are_foreseen_better_than_by_their_last_step(nndsl_says):
    random = np.random.default_rng(0)
    lengths = [150, 120, 150, 90]
    sales = [100 * shop + np.cumsum(random.normal(2, 1, length)) for shop, length in enumerate(lengths)]
    write_table("t.csv", shop=np.repeat(list("abcd"), lengths), sales=np.concatenate(sales))
    line = f"train forecaster -D width=4 --data t.csv --by shop --holdout 0.25 --epochs 10 --json {TO_MODEL}"
    (score,) = json.loads(nndsl_says(f"{line} --target cpu").out)["scores"].values()
    assert score["rmse"] < 0.8 * score["baseline"]
    write_table("t.csv", shop=list("aaabbb"), sales=["", 5, 6, "", 900, 901])
    nndsl_says("run m.safetensors --input t.csv -o out.npy")
    wanted = nndsl.load_model("m.safetensors", "reference")(np.reshape([5.0, 5, 6, 900, 900, 901], (2, 3, 1)))
    np.testing.assert_allclose(np.load("out.npy"), wanted.reshape(6, 1))
