"""What `nndsl train` calls held out, and the baseline beside it."""

import json
from pathlib import Path

import numpy as np
import pytest
from numerics import normal

MEMORIZER = """network N {
  x: input -> h: hidden[64](relu) -> y: output(softmax)
  train backprop(optimizer=adam(0.02), epochs=30, batch=64)
}"""
STORED = Path(__file__).parents[1] / "stored"


def write_table(path, rows, names=None):
    names = names or [*(f"c{number}" for number in range(len(rows[0]) - 1)), "y"]
    Path(path).write_text("\n".join(",".join(map(str, row)) for row in [names, *rows]) + "\n")


def noise_rows(count):
    labels = np.random.default_rng(1).choice(["no", "yes"], count)
    return [[*row, label] for row, label in zip(normal(count, 20).round(3).tolist(), labels, strict=True)]


def trained(nndsl_says, line):
    result = json.loads(nndsl_says(f"train {line} --json").out)
    return result, next(iter(result["scores"].values()))


@pytest.mark.parametrize(
    "again",
    [
        "--data t.csv --holdout 0.2 --seed 1",
        "--data t.csv --holdout 0.5",
        "--data reversed.csv --holdout 0.2",
        "--data t.jsonl --holdout 0.2 --seed 2",
    ],
)
def test_labels_that_are_noise_score_about_half_when_a_model_is_trained_again(nndsl_says, again):
    Path("n.zoo").write_text(MEMORIZER)
    rows = noise_rows(500)
    write_table("t.csv", rows)
    write_table("reversed.csv", rows[::-1])
    names = Path("t.csv").read_text().split()[0].split(",")
    Path("t.jsonl").write_text("".join(json.dumps(dict(zip(names, row, strict=True))) + "\n" for row in rows))
    first, _ = trained(nndsl_says, "n.zoo --data t.csv --predict y --holdout 0.2 -o a.safetensors")
    assert first["loss"] < 0.05  # it knows its rows by heart
    result, score = trained(nndsl_says, f"a.safetensors {again} --epochs 1 -o b.safetensors")
    assert (result["held_out"], score["count"]) == (True, 100)
    assert 0.35 < score["accuracy"] < 0.65


def test_a_table_whose_rows_are_written_twice_scores_about_half_on_noise(nndsl_says):
    Path("n.zoo").write_text(MEMORIZER)
    write_table("t.csv", noise_rows(400) * 2)
    _, score = trained(nndsl_says, "n.zoo --data t.csv --predict y --holdout 0.25 -o a.safetensors")
    assert 0.35 < score["accuracy"] < 0.65


@pytest.mark.parametrize("first", ["feed_forward --predict y", "forecaster --ignore y", "hopfield --ignore y"])
def test_a_model_that_has_trained_on_the_whole_file_refuses_a_holdout(nndsl_says, first):
    write_table("t.csv", noise_rows(60))
    nndsl_says(f"train {first} --data t.csv --epochs 1 -o a.safetensors")
    refusal = nndsl_says("train a.safetensors --data t.csv --holdout 0.2 -o b.safetensors", 1).err
    assert "has trained on these rows before" in refusal


def test_a_series_that_is_trained_again_holds_out_only_its_unseen_end(nndsl_says):
    write_table("t.csv", normal(200, 1).round(3).tolist(), ["level"])
    nndsl_says("train forecaster --data t.csv --holdout 0.1 --epochs 1 -o a.safetensors")
    _, score = trained(nndsl_says, "a.safetensors --data t.csv --holdout 0.5 --epochs 1 -o b.safetensors")
    assert score["count"] == 20


def test_a_model_with_no_record_of_its_rows_calls_no_score_held_out(nndsl_says):
    np.savez("d.npz", x=normal(20, 2), y=normal(20, 1))
    line = f"train '{STORED / 'format_4.safetensors'}' --data d.npz --holdout 0.2 --epochs 1 -o b.safetensors"
    said = nndsl_says(line)
    assert "held out" not in said.out
    assert "left out of this run: RMSE" in said.out
    assert json.loads(nndsl_says(f"{line} --json").out)["held_out"] is False


@pytest.mark.parametrize("spec", ["forecaster --epochs 2", "echo_state -D size=200"])
def test_the_end_of_a_series_has_one_score_in_train_and_in_run(nndsl_says, spec):
    steps = np.arange(300)
    values = (3 * steps + 80 * np.sin(steps / 5) + 20 * normal(300)).round(2)
    write_table("t.csv", values[:, None].tolist(), ["level"])
    result, score = trained(nndsl_says, f"{spec} --data t.csv --holdout 0.2 -o a.safetensors")
    nndsl_says("run a.safetensors --input t.csv -o out.npy")
    rmse = np.sqrt(np.mean((np.load("out.npy").ravel()[239:-1] - values[240:]) ** 2))
    assert [score["rmse"], *result["history"]["holdout_score"][-1:]] == pytest.approx(
        [rmse] * (1 + ("forecaster" in spec)), 1e-6
    )


def test_each_score_stands_beside_its_baseline(nndsl_says, monkeypatch):
    """The file is read in pieces whose means differ, and the baselines are those of the whole."""
    values = np.arange(900.0) ** 1.5 / 7
    rows = [[x, value.round(3), "ab"[int(value > 1000)]] for x, value in zip(normal(900).round(3), values, strict=True)]
    write_table("t.csv", rows, ["x", "amount", "kind"])
    Path("t.txt").write_text("aab" * 100)
    monkeypatch.setattr("nndsl.data.readers.text.CHARACTERS_IN_CHUNK", 1)
    for training, path, words, kind, wanted in [
        ("feed_forward --predict amount", "t.csv", "always the mean: {:.5g}", "mean", values.std()),
        ("feed_forward --predict kind", "t.csv", "majority class: {:.2%}", "majority", np.mean(values > 1000)),
        (
            "forecaster --columns amount",
            "t.csv",
            "last step: {:.5g}",
            "last step",
            np.mean(np.diff(values) ** 2) ** 0.5,
        ),
        (
            "char_lstm -D width=2",
            "t.txt",
            "alone: {:.4f}",
            "frequency",
            np.log(299) - (199 * np.log(199) + 100 * np.log(100)) / 299,
        ),
    ]:
        nndsl_says(f"train {training} --data {path} --epochs 1 -o m.safetensors")
        (score,) = json.loads(nndsl_says(f"run m.safetensors --input {path} --json").out)["scores"].values()
        assert (score["baseline"], score["baseline_kind"]) == (pytest.approx(wanted, 1e-5), kind)
        said = nndsl_says(f"run m.safetensors --input {path}")
        assert words.format(score["baseline"]) in said.out + said.err
