"""The spec `balanced`, and what `make benchmark-spiking` does without its peers."""

from dataclasses import replace

import numpy as np
import pytest
from sampling import beyond_the_sample

import nndsl
from benchmarks.spiking.__main__ import main
from benchmarks.spiking.activity import rate_and_irregularity
from benchmarks.spiking.rows import ROWS
from benchmarks.zoo.spiking import balanced
from benchmarks.zoo.trial import Trial
from nndsl.api import shipped_specs

DRIVEN = """network Driven {
  b: Balanced(size=20, p=0.5, drive=50, delay=1) -[identity]-> y: output
  x: input[1] -> b.e
}"""


def test_the_figures_of_regular_and_of_random_trains():
    assert rate_and_irregularity(np.arange(1000)[:, None] % [50, 50] == 0) == pytest.approx((200, 0))
    chance = 0.02  # intervals are then geometric
    found = rate_and_irregularity(np.random.default_rng(0).random((50_000, 20)) < chance)
    assert found == pytest.approx((200, (1 - chance) ** 0.5), rel=0.03)


def test_unconnected_units_fire_at_the_rate_of_their_mean_drive():
    """Many small jumps are a constant current, of twice the threshold. The first spike comes from 0 mV."""
    params = {"size": 10, "p": 0.01, "jump": 1e-4, "drive": 2000}
    spikes = nndsl.load("balanced", params).compile("reference")(steps=600, read="e")["e"][0]
    intervals = np.concatenate([np.diff(np.flatnonzero(train)) for train in spikes.T])
    assert intervals.mean() == pytest.approx(20 + 200 * np.log((40 - 10) / (40 - 20)), rel=0.02)


@pytest.mark.parametrize(("count", "pushed"), [(0, "e"), (20, "i")])
def test_training_keeps_dales_law(count, pushed):
    model = nndsl.parse(shipped_specs()["balanced"].read_text(encoding="utf-8") + DRIVEN).compile("reference")
    model.fit(np.ones((1, 30, 1)), np.full((1, 30, 1), count), optimizer="adam(1)", epochs=2)
    signed = {key: weight.data * (1 if "e@" in key else -1) for key, weight in model.weights.items() if "@" in key}
    assert min(values.min() for values in signed.values()) == 0
    assert (signed[f"b.{pushed}@1->b.e"] == 0).any()


@beyond_the_sample("the rate of unconnected units")
def test_brunels_network_fires_as_in_brian2():
    assert [figure for figure in balanced(Trial()) if not figure.met] == []


@pytest.mark.parametrize("name", ROWS)
def test_the_spec_of_each_row_checks(name):
    row, sizes = ROWS[name]
    graph = replace(row, size=sizes[-1]).checked().spec.graph
    assert sum(layer.shape[0] for layer in graph.layers.values()) in (sizes[-1] + 1, sizes[-1] + 2)


@pytest.mark.parametrize(
    ("precision", "counts", "changes", "is_met"),
    [
        ("float64", lambda x: x, lambda x: x, True),
        ("float64", np.flip, lambda x: x, False),
        ("float64", lambda x: x, np.flip, False),
        ("float32", np.flip, np.flip, True),
        ("float32", lambda x: 1.2 * x, lambda x: x, False),
        ("float32", lambda x: x, lambda x: 1.2 * x, False),
        ("float32", lambda x: x, lambda x: x + 0.2, False),
        ("float32", lambda x: x, lambda x: x * np.nan, False),
    ],
)
def test_only_results_that_agree_pass(precision, counts, changes, is_met):
    random = np.random.default_rng(0)
    ours = {"counts": random.poisson(3, 100), "changes": random.normal(size=100)}
    theirs = {"counts": counts(ours["counts"]), "changes": changes(ours["changes"])}
    row = replace(ROWS["stdp"][0], size=1000, steps=100, precision=precision)
    assert row.agreement(ours, theirs).is_met == is_met


@beyond_the_sample("the rows' specs and checks")
def test_the_command_times_each_row_alone(capsys):
    rows = [f"{name}=100" for name in ROWS]
    assert main([*rows, "--steps", "500", "--threads", "1", "--seconds", "0.01"]) == 0
    assert capsys.readouterr().out.count("100 units, 500 steps") == len(ROWS)
