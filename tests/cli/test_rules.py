"""What each kind of rule needs of its data, and what it gives back."""

from pathlib import Path

import numpy as np
import pytest
from cli.printed import TO_MODEL, number_in, rows_of, write_table

import nndsl

RUN = "run m.safetensors"


def trained_model():
    return nndsl.load_model("m.safetensors", "reference")


def write_spec(body):
    Path("a.zoo").write_text(f"network A {{ {body} }}")


def write_clusters():
    kinds = np.arange(60) % 3
    points = np.array([[0, 50], [9, 50], [0, 90]])[kinds] + np.random.default_rng(0).normal(size=(60, 2))
    write_table("t.csv", a=points[:, 0], b=points[:, 1], name=np.array(["ant", "bee", "cat"])[kinds], code=kinds)
    return points, kinds


def test_a_perceptron_takes_two_classes_and_says_when_it_fails(nndsl_says):
    write_table("t.csv", a=[0, 0, 1, 1], b=[0, 1, 0, 1], both=[-1, -1, -1, 1], one=["no", "yes", "yes", "no"])
    learned = nndsl_says(f"train perceptron --data t.csv --columns a,b --predict both {TO_MODEL}")
    assert "converge" not in learned.out + learned.err
    assert nndsl_says(f"{RUN} --input t.csv").out.split() == ["both", "-1", "-1", "-1", "1"]
    scored = nndsl_says("run perceptron --shape x=2 --weights m.safetensors --input t.csv --ignore one --predict both")
    assert "no class of the model" not in scored.err
    failed = nndsl_says(f"train perceptron --data t.csv --columns a,b --predict one {TO_MODEL}")
    warning, written = failed.err.splitlines()
    assert warning.startswith("warning: `perceptron` did not converge")
    assert (failed.out.endswith("it did not converge\n"), written) == (True, "wrote m.safetensors")


@pytest.mark.parametrize(
    ("spec", "target", "names"),
    [
        ("rbf -D size=6", "name", "ant bee cat"),
        ("extreme_learning -D size=9", "code --classes", "0 1 2"),
        ("support_vector", "code", "0 1 2"),
    ],
)
def test_a_linear_output_chooses_classes(nndsl_says, spec, target, names):
    write_clusters()
    nndsl_says(f"train {spec} --data t.csv --columns a,b --predict {target} {TO_MODEL}")
    assert nndsl_says(f"{RUN} --input t.csv -o out.csv").out.startswith("60 of 60 right")
    header, *rows = rows_of("out.csv")
    assert header[1:] == [f"score({name})" for name in names.split()]
    assert [row[0] for row in rows[:3]] == names.split()


def test_one_hinge_unit_decides_at_zero(nndsl_says):
    write_table("t.csv", v=[-2, -0.1, 0.1, 2], side=["left", "left", "right", "right"])
    write_spec("x: input -> y: output[1](loss=hinge); train backprop(optimizer=sgd(0.05), epochs=30)")
    nndsl_says(f"train a.zoo --data t.csv --predict side {TO_MODEL}")
    assert nndsl_says(f"{RUN} --input t.csv -o out.npy").out.startswith("4 of 4 right")
    assert 0 < np.load("out.npy")[2, 0] < 0.5


def test_ridge_takes_a_column_as_numbers_and_an_integer_array_as_classes(nndsl_says):
    points, kinds = write_clusters()
    write_spec("x: input -> y: output; train ridge")
    trained = nndsl_says(f"train a.zoo --data t.csv --columns a,b --predict code --epochs 3 {TO_MODEL}")
    assert "`--classes` takes them as 3 classes" in trained.err
    assert "`--epochs` changes nothing here" in trained.err
    features = np.column_stack([points, np.ones(60)])
    fitted = features @ np.linalg.lstsq(features, kinds)[0]
    np.testing.assert_allclose(trained_model()(points)[:, 0], fitted, atol=1e-5)
    np.savez("d.npz", x=points, y=kinds)
    nndsl_says(f"train a.zoo --data d.npz {TO_MODEL}")
    assert trained_model().preparation.classes == {"y": ["0", "1", "2"]}


@pytest.mark.parametrize(("low", "high", "is_scaled"), [(0, 1, False), (-1, 1, False), (0.1, 0.7, True)])
def test_hopfield_recalls_and_samples_patterns_as_they_were_written(nndsl_says, low, high, is_scaled):
    patterns = np.where(np.random.default_rng(0).random((2, 30)) < 0.5, low, high)
    np.save("x.npy", patterns)
    np.save("probe.npy", np.where(np.arange(30) < 3, low + high - patterns, patterns).round(9))
    nndsl_says(f"train hopfield --data x.npy {TO_MODEL}")
    assert bool(trained_model().preparation.scaling) == is_scaled
    assert nndsl_says(f"{RUN} --input probe.npy -o out.npy").out.startswith("settling changed 6 of 60 units")
    np.testing.assert_allclose(np.load("out.npy"), patterns)
    assert "warning: `state` did not settle" in nndsl_says(f"{RUN} --input probe.npy --sweeps 1").err
    nndsl_says(f"{RUN} --sample 3 -o out.npy")
    np.testing.assert_allclose(np.unique(np.load("out.npy")), [low, high])


def test_hebb_rounds_grey_values(nndsl_says):
    np.save("x.npy", np.array([[0, 3, 13, 16] * 16]))
    assert "32 values went to the nearer end" in nndsl_says(f"train hopfield --data x.npy {TO_MODEL}").err
    assert nndsl_says(f"{RUN} --input x.npy").out.splitlines()[1].split() == ["0", "0", "16", "16"] * 16


def test_an_rbm_leaves_the_label_out_and_gives_features_and_reconstructions(nndsl_says):
    kinds = np.arange(40) % 2
    pixels = 4 + 12 * (np.arange(16) % 2 == kinds[:, None])
    write_table("t.csv", digit=kinds, **{f"pixel{n}": pixels[:, n] for n in range(16)})
    write_spec("v: backfed(sigmoid) <-> h: binary[6]; train cd(rate=0.5, epochs=30, batch=8)")
    assert "`digit`, which looks like a label" in nndsl_says(f"train a.zoo --data t.csv {TO_MODEL}").err
    nndsl_says(f"{RUN} --input t.csv --read h -o h.npy")
    weights = trained_model().weights
    sums = (pixels - 4) / 12 @ weights["v<->h"].T + weights["h.bias"]
    np.testing.assert_allclose(np.load("h.npy"), 1 / (1 + np.exp(-sums)))
    assert number_in("RMSE #", nndsl_says(f"{RUN} --input t.csv -o v.npy").out) < 1
    np.testing.assert_allclose(np.load("v.npy"), trained_model().settle(pixels, steps=1).states["v"])
    assert "`--ignore digit`" in nndsl_says(f"train a.zoo --data t.csv --predict digit {TO_MODEL}", 1).err


def test_samples_follow_the_seed_and_the_temperature(nndsl_says):
    np.save("x.npy", np.array([[1, 1, 1, 1, 0, 0, 0, 0]]))
    nndsl_says(f"train hopfield --data x.npy {TO_MODEL}")
    first, again, other = (nndsl_says(f"{RUN} --sample 20 --seed {seed}").out for seed in (1, 1, 2))
    assert first == again != other
    assert len(set(first.splitlines()[1:])) == 2
    assert len(set(nndsl_says(f"{RUN} --sample 20 --temperature 50 --sweeps 3").out.splitlines())) > 15


def test_a_map_gives_each_row_its_winner(nndsl_says):
    points, _ = write_clusters()
    nndsl_says(f"train kohonen -D rows=3 -D columns=4 --data t.csv --columns a,b --epochs 2 {TO_MODEL}")
    scored = nndsl_says(f"{RUN} --input t.csv -o out.csv").out
    header, *rows = rows_of("out.csv")
    scaled = (points - points.mean(0)) / points.std(0)
    distances = np.linalg.norm(scaled[:, None] - trained_model().weights["x->map"], axis=2)
    assert header == ["row", "column", "distance"]
    np.testing.assert_allclose(np.array(rows, float).T, [*divmod(distances.argmin(1), 4), distances.min(1)], rtol=1e-6)
    assert number_in("winner #,", scored) == pytest.approx(distances.min(1).mean(), rel=1e-3)
    apart = [abs(a // 4 - b // 4) > 1 or abs(a % 4 - b % 4) > 1 for a, b in distances.argsort(1)[:, :2]]
    assert number_in("topographic error #%", scored) == pytest.approx(100 * np.mean(apart), abs=0.01)


def test_made_examples_are_in_the_units_of_the_real_ones(nndsl_says):
    points, _ = write_clusters()
    train = f"train adversarial --data t.csv --epochs 1 {TO_MODEL}"
    assert "`-D size=3`" in nndsl_says(f"{train} --ignore name", 1).err
    nndsl_says(f"{train} --columns a,b")
    header, *rows = (line.split() for line in nndsl_says(f"{RUN} --sample 200").out.splitlines())
    assert (header, len(rows)) == (["a", "b"], 200)
    bare = trained_model()
    bare.preparation.scaling.clear()
    expected = bare.sample(200, seed=0) * points.std(0) + points.mean(0)
    np.testing.assert_allclose(np.array(rows, float), expected, rtol=1e-6)
    nndsl_says(f"{RUN} --sample 200 --seed 5 -o own.csv")
    told = [number_in("in #% of", nndsl_says(f"{RUN} --input {name} -o o.npy").out) for name in ("t.csv", "own.csv")]
    assert told[0] > 85
    assert 40 < told[1] < 60
    assert "is for layers that settle" in nndsl_says(f"{RUN} --sample 2 --temperature 2", 1).err


def test_a_chain_counts_each_pair_of_a_text_once(nndsl_says, monkeypatch):
    monkeypatch.setattr("nndsl.data.windows.LONG_WINDOW", 7)
    tokens = np.random.default_rng(0).integers(3, size=100)
    Path("t.txt").write_text("".join("abc"[token] for token in tokens))
    nndsl_says(f"train markov_chain --data t.txt {TO_MODEL}")
    counts = np.zeros((3, 3))
    np.add.at(counts, (tokens[1:], tokens[:-1]), 1)
    np.testing.assert_allclose(np.exp(trained_model().weights["state->following"]), counts)


@pytest.mark.parametrize("header", ["weather\n", ""])
def test_a_chain_on_a_column_of_states_counts_nothing_across_a_gap(nndsl_says, header):
    Path("t.csv").write_text(header + "sun\nrain\nfog\nSun\nNA\nfog\nsun\nrain\n")
    assert "learned nothing from 2 steps" in nndsl_says(f"train markov_chain --data t.csv {TO_MODEL}").err
    assert nndsl_says(f"{RUN} --generate 4 --prime rain").out.split()[1:] == ["fog", "sun", "rain", "fog"]
    assert nndsl_says(f"{RUN} --generate 4 --prime rain --until sun").out.split()[1:] == ["fog", "sun"]
    assert "hail" in nndsl_says(f"{RUN} --generate 4 --until hail", 1).err
    assert nndsl_says(f"{RUN} --input t.csv -o out.csv").out.startswith("0.0000 nats a token over 5 tokens (")
    assert rows_of("out.csv")[0][1:] == ["p(fog)", "p(rain)", "p(sun)"]
    Path("new.csv").write_text("sun\nrain\nrain\n")
    assert "and 1 more that were given no chance" in nndsl_says(f"{RUN} --input new.csv").err
    Path("new.csv").write_text("sun\nhail\n")
    assert "row 2, column" in nndsl_says(f"{RUN} --input new.csv", 1).err
    assert "use `--generate STEPS`" in nndsl_says(f"{RUN} --sample 3", 1).err


def test_a_title_among_states_is_pointed_out(nndsl_says):
    Path("t.csv").write_text("Report\nweather\n" + "sun\nrain\n" * 15)
    assert "may be slips or titles: `weather`" in nndsl_says(f"train markov_chain --data t.csv {TO_MODEL}").err


def test_columns_named_after_layers_serve_as_an_npz_does(nndsl_says):
    arrays = dict(zip(("x1", "x2", "y1", "y2"), np.random.default_rng(0).normal(5, 3, (4, 12, 2)), strict=True))
    np.savez("d.npz", **arrays)
    write_table("d.csv", **{f"{name}[{n}]": array[:, n] for n in (1, 0) for name, array in arrays.items()})
    for kind in ("npz", "csv"):
        nndsl_says(f"train reversible -D size=2 --data d.{kind} --epochs 2 {TO_MODEL}")
        nndsl_says(f"{RUN} --input d.{kind} -o {kind}.npz")
    for name in ("y1", "y2"):
        np.testing.assert_allclose(np.load("csv.npz")[name], np.load("npz.npz")[name])
    scaling = trained_model().preparation.scaling
    np.testing.assert_allclose(scaling["y1"].spread, arrays["x1"].std(0))


def test_other_columns_are_shared_out_in_order(nndsl_says):
    write_clusters()
    write_spec("p: input[1] -> y: output; q: input[1] -> y; train ridge")
    nndsl_says(f"train a.zoo --data t.csv --columns b,a --predict code {TO_MODEL}")
    assert trained_model().preparation.scaling["p"].centre > 50
    assert "cannot tell which" in nndsl_says(f"train a.zoo --data t.csv --predict code {TO_MODEL}", 1).err


def test_a_table_of_trees_is_parted_by_a_column(nndsl_says):
    rows = ["a,T,0,0,", "b,F,0,0,no", "a,F,0,0,", "a,or,2,1,yes", "c,T,0,0,yes"]
    Path("t.csv").write_text("\n".join(["tree,symbol,left,right,value", *rows]))
    train = f"train recursive --data t.csv --epochs 40 {TO_MODEL}"
    assert "`--by COLUMN`" in nndsl_says(train, 1).err
    assert nndsl_says(f"{train} --by tree").out.startswith("trained on 3 sequences")
    nndsl_says(f"{RUN} --input t.csv -o out.csv")
    _, *found = rows_of("out.csv")
    assert [row[0] for row in found] == ["yes", "no", "yes"]
    first = trained_model()({"symbol": [[2, 0, 1]], "left": [[0, 0, 2]], "right": [[0, 0, 1]]})
    np.testing.assert_allclose(np.array(found[0][1:], float), first[0], rtol=1e-6)
    assert "has no time" in nndsl_says(f"train rbm --data t.csv --by tree {TO_MODEL}", 1).err
