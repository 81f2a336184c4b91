"""`nndsl zoo`, and every shipped spec from `train` to `run`."""

import re
from pathlib import Path

import numpy as np
import pytest
from cli.printed import TO_MODEL, write_table
from numerics import changed, copied
from PIL import Image
from sampling import VARIANTS, cases

import nndsl
from nndsl.api import shipped_specs

JOBS = {
    "rows.csv --predict kind": "deep_belief deep_feed_forward feed_forward perceptron rbf residual stacked_autoencoder"
    " mixture_of_experts support_vector",
    "rows.csv --predict b": "bayesian extreme_learning",
    "rows.csv --ignore kind": "adversarial autoencoder boltzmann denoising_autoencoder echo_state forecaster hopfield"
    " kohonen oja rbm sparse_autoencoder variational_autoencoder",
    "images.npy --labels digits.npy": "capsule deep_convolutional fully_convolutional lenet",
    "images.npy": "inverse_graphics",
    "digits.npy --labels images.npy": "deconvolutional",
    "text.txt": "char_lstm delta_net mamba markov_chain transformer xlstm",
    "sequences.npz": "gru liquid_state lstm rnn",
    "tagged.npz": "bidirectional differentiable_neural_computer neural_turing_machine",
    "patterns.npz": "plastic",
    "trees.npz": "recursive",
    "pairs.npz": "attention_network",
    "halves.npz": "reversible",
}


def write_data():
    random = np.random.default_rng(0)
    a, b = random.normal(size=(2, 140))
    write_table("rows.csv", a=a, b=b, kind=np.where(a > 0, "high", "low"))
    np.save("images.npy", random.integers(256, size=(5, 28, 28), dtype=np.uint8))
    np.save("digits.npy", np.arange(5))
    Path("text.txt").write_text("to and fro " * 4)
    x, classes = random.normal(size=(10, 3, 4)), np.arange(10) % 2
    np.savez("sequences.npz", x=x, y=classes)
    np.savez("tagged.npz", x=x, y=x[..., 0] > 0)
    np.savez("patterns.npz", x=random.choice([-1.0, 0, 1], (10, 3, 50)), y=random.choice([-1.0, 1], (10, 50)))
    np.savez("trees.npz", symbol=x.argmax(2), left=[[0, 0, 2]] * 10, right=[[0, 0, 1]] * 10, value=classes)
    np.savez("pairs.npz", source=x.argmax(1), target=x.argmax(2))
    np.savez("halves.npz", x1=x[:, 0], x2=x[:, 1], y1=x[:, 2], y2=x[:, 0])


FREE_RUNNING = ["competitive_stdp", "force"]
LEARNERS = [name for name in shipped_specs() if name not in (*FREE_RUNNING, "balanced")]  # which only runs


@cases("name", FREE_RUNNING, FREE_RUNNING[:1])
def test_a_spec_with_no_input_trains_for_its_steps(nndsl_says, name):
    assert "by `online` for 1 epoch" in nndsl_says(f"train {name} --steps 100 --epochs 1 {TO_MODEL}").out
    wanted = nndsl.load(name).compile("reference")
    start = copied(wanted.weights)
    wanted.fit(steps=100, epochs=1)
    trained = nndsl.load_model("m.safetensors", "reference").weights
    assert changed(trained, start) and not changed(trained, copied(wanted.weights))
    assert "has no input, so it takes no `--data`" in nndsl_says(f"train {name} --data rows.csv {TO_MODEL}", 1).err
    assert "give `--data FILE`" in nndsl_says(f"train oja {TO_MODEL}", 1).err


def test_online_takes_a_series_as_one_sequence(nndsl_says, monkeypatch):
    """Past the longest window of `ridge`. The synapse keeps the latest `time`, which a cut would set back."""
    monkeypatch.setattr("nndsl.data.windows.LONG_WINDOW", 20)
    write_table("long.csv", a=np.random.default_rng(0).normal(size=50))
    Path("n.zoo").write_text(
        "synapse timed { w = maximum(w@1, time) } network N { x: input -[timed, delayed]-> y: output[1] }"
    )
    assert "trained on 50 steps by `online`" in nndsl_says(f"train n.zoo --data long.csv {TO_MODEL}").out
    assert nndsl.load_model("m.safetensors", "reference").weights["x@1->y"] == 49


@cases("name", LEARNERS, [name for name in LEARNERS if name not in VARIANTS])
def test_a_shipped_spec_trains_is_scored_and_runs(nndsl_says, name):
    write_data()
    (job,) = (job for job, names in JOBS.items() if name in names.split())
    trained = nndsl_says(f"train {name} --data {job} --epochs 1 --holdout 0.2 {TO_MODEL}").out
    score = "" if name == "oja" else r"held out: .*\d.*\n"  # a component has no right answer
    assert re.fullmatch(rf"trained on \d+ (.*\n)+{score}", trained)
    assert not re.search(r"\b(nan|inf)\b", trained)
    nndsl_says(f"run m.safetensors --input {job.split()[0]} -o out.npz")
    results = np.load("out.npz")
    assert list(results) == [layer.name for layer in nndsl.load(name).spec.graph.results]
    assert all(np.isfinite(values).all() for values in results.values())


def test_the_list_agrees_with_the_networks(nndsl_says):
    header, *rows = (re.split(r"  +", line) for line in nndsl_says("zoo").out.splitlines())
    assert header == ["name", "title", "rule", "paper"]
    assert [row[0] for row in rows] == list(shipped_specs())
    for name, title, rules, paper in rows:
        graph = nndsl.load(name).spec.graph
        assert (title, rules) == (graph.title, ", ".join(line.rule for line in graph.train_lines) or "none")
        assert re.fullmatch(r"\w.* \(\d{4}\)", paper)


def test_a_spec_is_printed_as_it_is(nndsl_says):
    assert nndsl_says("zoo liquid_state").out == shipped_specs()["liquid_state"].read_text(encoding="utf-8")
    assert "did you mean `hopfield`?" in nndsl_says("zoo hopfeld", 1).err


def test_compile_knows_rules_with_no_kernels(nndsl_says):
    command = "compile hopfield --shape state=4 --training"
    assert nndsl_says(command).err.startswith("note: there is no training step to compile for `hebb`")
    assert "leave out `--training`" in nndsl_says(f"{command} --emit program", 1).err


def test_compile_gives_the_program_that_settles(nndsl_says):
    program = nndsl_says("compile hopfield --shape state=4 --emit program").out
    assert "scan" in program
    assert "output 'state'" in program


@pytest.mark.parametrize("classes", [3, 12])
def test_lenet_takes_its_classes_from_the_folders(nndsl_says, classes):
    for number in range(2 * classes):
        (folder := Path("photos", f"kind{number % classes}")).mkdir(parents=True, exist_ok=True)
        Image.new("L", (28, 28), 10 * number).save(folder / f"{number}.png")
    nndsl_says(f"train lenet --data photos --epochs 1 {TO_MODEL}")
    assert nndsl.load_model("m.safetensors", "reference")(np.zeros((1, 1, 28, 28))).shape == (1, classes)
