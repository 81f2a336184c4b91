"""From files to a model, and from a model to files."""

import gzip
import re
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from cli.printed import TO_MODEL, number_in, rows_of
from quick import QUICK
from systems import native, symlink

import nndsl

PENGUINS = "train feed_forward --data penguins.csv --predict species --epochs 5"


def write_spec(body, epochs=15):
    Path("a.zoo").write_text(f"network A {{ {body}; train backprop(optimizer=adam(0.03), epochs={epochs}) }}")


def write_idx(name, array):
    Path(name).write_bytes(
        gzip.compress(struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes())
    )


def test_a_table_with_text_and_gaps_is_classified(nndsl_says):
    trained = nndsl_says(f"{PENGUINS} --holdout 0.2 {TO_MODEL}")
    assert number_in("held out: # of 69 right", trained.out) >= 65
    assert "filled 19 missing cells" in trained.err
    ran = nndsl_says("run m.safetensors --input penguins.csv -o out.csv")
    header, *rows = rows_of("out.csv")
    assert header == ["species", "p(Adelie)", "p(Chinstrap)", "p(Gentoo)"]
    right = sum(row[0] == truth[0] for row, truth in zip(rows, rows_of("penguins.csv")[1:], strict=True))
    beside = f"always the majority class: {152 / 344:.2%}"
    assert ran.out == f"{right} of 344 right ({right / 344:.2%}, error {1 - right / 344:.2%}); {beside}\n"

    Path("new.csv").write_text(
        "\n".join(";".join(row[:0:-1]).upper().replace(".", ",") for row in rows_of("penguins.csv"))
    )
    assert nndsl_says("run m.safetensors --input new.csv -o out.npy").out == ""
    np.testing.assert_allclose(np.load("out.npy"), np.array(rows)[:, 1:].astype(float), rtol=1e-7)


def test_a_pipe_gets_every_row_and_a_terminal_the_first(nndsl_says, monkeypatch):
    nndsl_says(f"{PENGUINS} {TO_MODEL}")
    assert len(nndsl_says("run m.safetensors --input penguins.csv").out.splitlines()) == 1 + 344
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "60")
    shown = nndsl_says("run m.safetensors --input penguins.csv --read h")
    assert len(shown.out.splitlines()) == 1 + 20
    assert max(map(len, shown.out.splitlines())) <= 60
    assert re.search(r"the first 20 of 344 rows and \d of 32 columns", shown.err)


def test_the_seed_decides_the_model(nndsl_says):
    for name, seed in ("a", 1), ("b", 1), ("c", 2):
        nndsl_says(f"{PENGUINS} --holdout 0.5 --seed {seed} -o {name}.safetensors")
    a, b, c = (Path(f"{name}.safetensors").read_bytes() for name in "abc")
    assert a == b != c


def test_regression_answers_in_the_units_of_its_column(nndsl_says):
    write_spec("x: input -> y: output")
    trained = nndsl_says(f"train a.zoo --data penguins.csv --predict body_mass_g --ignore year,island {TO_MODEL}")
    assert "left out 2 rows with no target" in trained.err
    ran = nndsl_says("run m.safetensors --input penguins.csv")
    (header, *rows), score = ran.out.splitlines(), ran.err.splitlines()[-1]
    assert (header, len(rows)) == ("body_mass_g", 344)
    assert np.mean(list(map(float, rows))) == pytest.approx(4200, abs=100)
    assert 200 < number_in("RMSE # over 342 values", score) < 400


def test_each_predicted_column_is_scored_in_its_own_units(nndsl_says):
    write_spec("x: input -> y: output", 2)
    nndsl_says(f"train a.zoo --data penguins.csv --predict bill_depth_mm,body_mass_g {TO_MODEL}")
    scored = nndsl_says("run m.safetensors --input penguins.csv -o out.npy").out
    truth = np.genfromtxt("penguins.csv", delimiter=",", skip_header=1, usecols=(3, 5))
    found = [number_in(f"{name}: RMSE # over 342 values", scored) for name in ("bill_depth_mm", "body_mass_g")]
    np.testing.assert_allclose(found, np.nanmean((np.load("out.npy") - truth) ** 2, 0) ** 0.5, rtol=1e-4)


def test_one_hot_columns_name_their_classes(nndsl_says):
    Path("t.csv").write_text("v,low,high\n" + "2,1,0\n7,0,1\n" * 5)
    nndsl_says(f"train '{QUICK}' --data t.csv --predict low,high {TO_MODEL}")
    nndsl_says("run m.safetensors --input t.csv -o out.csv")
    header, first, second, *_ = rows_of("out.csv")
    assert (header, first[0], second[0]) == (["y", "p(low)", "p(high)"], "low", "high")


@pytest.mark.parametrize(("header", "target"), [("kind,a,b\n", "kind"), ("", "1")])
def test_bare_inputs_are_taken_in_the_order_of_training(nndsl_says, header, target):
    Path("t.csv").write_text(header + "ant,2,9\nbee,7,3\n" * 5)
    Path("new.csv").write_text("7,3\n2,9\n")
    nndsl_says(f"train '{QUICK}' --data t.csv --predict {target} {TO_MODEL}")
    assert "taken to be the model's" in nndsl_says("run m.safetensors --input new.csv -o out.csv").err
    assert [row[0] for row in rows_of("out.csv")[1:]] == ["bee", "ant"]


def test_labels_of_no_known_class_are_all_wrong(nndsl_says):
    nndsl_says(f"{PENGUINS} --epochs 1 {TO_MODEL}")
    np.save("y.npy", np.arange(344) % 3)
    ran = nndsl_says("run m.safetensors --input penguins.csv --labels y.npy")
    assert "no class of the model matches 344 labels" in ran.err
    assert ran.out.startswith("0 of 344 right")


def test_inputs_in_other_units_are_pointed_out(nndsl_says):
    x = np.random.default_rng(0).random((20, 4))
    np.save("x.npy", x)
    np.save("bytes.npy", (x * 255).astype(np.uint8))
    nndsl_says(f"train autoencoder --data x.npy --epochs 1 {TO_MODEL}")
    assert "note" not in nndsl_says("run m.safetensors --input x.npy").err
    assert "check their units" in nndsl_says("run m.safetensors --input bytes.npy").err


@pytest.mark.parametrize(("shape", "hint"), [((6, 6), "`x: input[1, 6, 6]`"), ((6, 6, 3), "as [3, 6, 6]")])
def test_the_rows_of_an_image_are_not_taken_for_channels(nndsl_says, shape, hint):
    np.savez("d.npz", x=np.ones((4, *shape)), y=np.arange(4))
    write_spec("x: input -[conv(3, padding=same)]-> c: kernel[2] -> y: output(softmax)")
    assert hint in nndsl_says(f"train a.zoo --data d.npz {TO_MODEL}", 1).err


def test_each_pixel_of_an_image_of_any_size_gets_a_class(nndsl_says):
    for name, size in ("a", (4, 5)), ("b", (3, 7)):
        mask = np.random.default_rng(0).integers(2, size=(8, *size))
        np.savez(f"{name}.npz", x=mask * 5.0, y=mask)
    write_spec("x: input[1, ?, ?] -[conv(1)]-> y: output[2](softmax)", 60)
    nndsl_says(f"train a.zoo --data a.npz {TO_MODEL}")
    assert nndsl_says("run m.safetensors --input b.npz -o out.csv").out.startswith("168 of 168 right")
    assert "of 168 right" in nndsl_says("run a.zoo --untrained --input b.npz -o out.csv").out


def test_class_names_stay_text(nndsl_says):
    names = ["=1+1", "@home", "+x", "-y", "a\x1b[2Jb", "-1"]
    Path("t.csv").write_text("v,=kind\n" + "".join(f"{i % 6}x,{names[i % 6]}\n" for i in range(60)))
    nndsl_says(f"train '{QUICK}' --data t.csv --predict =kind --epochs 30 {TO_MODEL}")
    nndsl_says("run m.safetensors --input t.csv -o out.csv")
    assert [row[0] for row in rows_of("out.csv")[:7]] == ["'=kind", "'=1+1", "'@home", "'+x", "'-y", names[4], "-1"]
    printed = nndsl_says("run m.safetensors --input t.csv").out
    assert "\x1b" not in printed
    assert "\na\\x1b[2Jb\t" in printed


def test_images_are_scaled_by_a_model_and_not_by_a_spec(nndsl_says):
    labels = np.arange(40, dtype=np.uint8) % 2
    images = np.random.default_rng(0).integers(100, size=(40, 6, 6), dtype=np.uint8) + 150 * labels[:, None, None]
    write_idx("images.gz", images)
    write_idx("labels.gz", labels)
    write_spec("x: input[1, 6, 6] -[conv(3)]-> c: kernel[2](tanh) -> y: output[2](softmax)")
    nndsl_says(f"train a.zoo --data images.gz --labels labels.gz {TO_MODEL}")
    ran = nndsl_says("run m.safetensors --input images.gz --labels labels.gz")
    assert ran.out.startswith("40 of 40 right (100.00%, error 0.00%);")

    safetensors.numpy.save_file(dict(nndsl.load_model("m.safetensors", "reference").weights), "w.safetensors")
    np.save("flat.npy", images.reshape(40, 36) / 255)
    nndsl_says("run m.safetensors --input images.gz -o model.npy")
    nndsl_says("run a.zoo --weights w.safetensors --input flat.npy -o spec.npy")
    np.testing.assert_allclose(np.load("spec.npy"), np.load("model.npy"))
    assert "none in flat.npy is above 1" in nndsl_says("run m.safetensors --input flat.npy").err
    assert "takes values as they are" in nndsl_says("run a.zoo --weights m.safetensors --input flat.npy").err


@pytest.mark.parametrize("labels", ["y.npy", "y.txt", "y.csv", "y.npz"])
def test_labels_come_in_any_kind_of_file(nndsl_says, labels):
    names = np.array(["low", "high"] * 10)
    np.save("x.npy", (names == "high") * 10.0)
    np.save("y.npy", names)
    np.savez("y.npz", labels=names.astype("S"))
    Path("y.txt").write_text("\n".join(names))
    Path("y.csv").write_text("id,level\n" + "".join(f"{i},{name}\n" for i, name in enumerate(names)))
    write_spec("x: input -> y: output(sigmoid)", 60)
    nndsl_says(f"train a.zoo --data x.npy --labels {labels} {TO_MODEL}")
    assert nndsl_says(f"run m.safetensors --input x.npy --labels {labels} -o out.csv").out.startswith("20 of 20 right")
    assert [row[0] for row in rows_of("out.csv")] == ["y", *names]


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_a_text_is_learned_and_continued(nndsl_says, target):
    Path("t.txt").write_bytes(b"abc de\r\n" * 40)
    write_spec("x: tokens -> h: gru[8] -> y: output(softmax, target=next(x))", 6)
    trained = nndsl_says(f"train a.zoo --data t.txt --window 8 --holdout 0.1 {TO_MODEL} --target {target}")
    assert number_in("held out: # nats a character over 28 characters", trained.out) < 0.2
    run = f"run m.safetensors --target {target}"
    assert nndsl_says(f"{run} --generate 9 --prime ab --temperature 0").out == "abc de\nabc \n"
    for cut in ("--top-k 1", "--top-p 0.01"):
        assert nndsl_says(rf"{run} --generate 9 --prime ab --temperature 9 {cut} --until '\n'").out == "abc de\n"
    hot = [nndsl_says(f"{run} --generate 40 --temperature 9 --seed {seed}").out for seed in (1, 1, 2)]
    assert hot[0] == hot[1] != hot[2]
    assert "'Z' on line 1 was not in the training text" in nndsl_says(f"{run} --generate 9 --prime Z", 1).err
    assert number_in("^# nats a character over 279 characters", nndsl_says(f"{run} --input t.txt").out) < 0.2


def test_a_series_is_forecast_in_its_own_units(nndsl_says):
    wave = 500 + 50 * np.sin(np.arange(205) * np.pi / 6)
    Path("s.csv").write_text("year,level\n" + "".join(f"{1800 + i},{wave[i]:.2f}\n" for i in range(200)))
    write_spec("x: input -> h: gru[6] -> y: output(target=next(x))")
    trained = nndsl_says(f"train a.zoo --data s.csv --holdout 0.2 --window 14 {TO_MODEL}")
    assert "left out the column `year`" in trained.err
    assert number_in("held out: RMSE # over 40 values", trained.out) < 5
    assert nndsl_says("run m.safetensors --input s.csv").out.startswith("next(level)\n")
    header, *steps = nndsl_says("run m.safetensors --input s.csv --generate 5").out.split()
    assert header == "level"
    np.testing.assert_allclose(list(map(float, steps)), wave[200:], atol=12)


def test_an_npz_serves_several_layers_and_lengths(nndsl_says):
    random, lengths = np.random.default_rng(0), np.arange(24) % 3 + 1
    a, b = random.normal(size=(24, 3, 2)), random.integers(4, size=(24, 3))
    a[np.arange(3) >= lengths[:, None]] = np.nan
    np.savez("d.npz", a=a, b=b, tag=b % 2, size=100 * a[:, 0, 0], lengths=lengths)
    write_spec("a: input -> h: gru[4] -> tag: output(softmax); b: tokens -> h -[last]-> s: hidden -> size: output", 2)
    assert "held out: size: RMSE" in nndsl_says(f"train a.zoo --data d.npz --holdout 0.25 {TO_MODEL}").out
    scored = nndsl_says("run m.safetensors --input d.npz -o out.npz").out
    assert re.fullmatch(r"tag: \d+ of 48 right .*\nsize: RMSE \S+ over 24 values .*\n", scored)
    for name, values in nndsl.load_model("m.safetensors", "reference")({"a": a, "b": b}, lengths).items():
        np.testing.assert_allclose(np.load("out.npz")[name], values)
    nndsl_says("run m.safetensors --input d.npz -o out.csv")
    header, first, *others = rows_of("out.csv")
    assert (header, first[1:3], len(others)) == (["tag[0]", "tag[1]", "tag[2]", "size"], ["", ""], 23)
    assert "can hold one array, not 2" in nndsl_says("run m.safetensors --input d.npz -o out.npy", 1).err


def test_one_sequence_gets_one_answer(nndsl_says):
    x = np.random.default_rng(0).normal(size=(8, 5, 2))
    np.savez("d.npz", X=x, y=x.sum((1, 2)))
    np.save("one.npy", x[0])
    nndsl_says(f"train gru --data d.npz --epochs 1 {TO_MODEL}")
    first = nndsl_says("run m.safetensors --input d.npz").out.splitlines()[:2]
    assert nndsl_says("run m.safetensors --input one.npy").out.splitlines() == first


@pytest.mark.parametrize(
    ("statements", "can_learn"),
    [
        ("x: input[2] -[fixed]-> y: output[2]", False),
        ("x: input[2] -[fixed]-> h: hidden[2] -> y: output[2]", True),
        ("x: input[2] -[identity]-> h: centred -[identity]-> y: output", True),
        ("c: clock[2] -> y: output[2]", False),
        ("c: clock[2] -[oja]-> y: output[2]", True),
    ],
)
def test_a_spec_with_nothing_to_learn_runs_as_it_is(nndsl_says, statements, can_learn):
    cells = "cell clock { out = time }\ncell centred { ports x; running m = batch_mean(x); out = x - m }"
    Path("n.zoo").write_text(f"{cells}\nnetwork N {{ {statements} }}")
    Path("t.csv").write_text("1,2\n3,4\n")
    data = "--input t.csv" if "input" in statements else "--steps 2"
    assert ("--untrained" in nndsl_says(f"run n.zoo {data} --target reference", int(can_learn)).err) == can_learn


@pytest.mark.parametrize(("bias", "is_told"), [("", True), ("(bias=false)", False), ("(bias=uniform(-1, 1))", False)])
def test_check_tells_of_a_random_bias_that_the_spec_does_not_show(nndsl_says, bias, is_told):
    Path("n.zoo").write_text(f"network N {{ x: input[2] -[fixed]-> h: spiking[2]{bias} -> y: output[2] }}")
    assert ("uniform(-1, 1) joins the `fixed` weights into `h`;" in nndsl_says("check n.zoo").out) == is_told


def test_a_spec_runs_untrained_only_when_told_to(nndsl_says):
    Path("t.csv").write_text("1,2\n3,4\n")
    assert "--untrained" in nndsl_says("run autoencoder --input t.csv", 1).err
    nndsl_says("run autoencoder --input t.csv --untrained --seed 3 --read code -o out.npy")
    model = nndsl.load("autoencoder").compile("reference", seed=3)
    np.testing.assert_allclose(np.load("out.npy"), model(np.array([[1, 2], [3, 4]]), read="code")["code"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--predict species -o nowhere/m.safetensors", native("cannot write nowhere/m.safetensors")),
        ("--predict species -o .", "it is a folder"),
        ("--predict species -o link.safetensors", "it is one of the inputs"),
        ("--predict species -o m.csv", "end the file's name with `.safetensors`"),
        (TO_MODEL, "give `--predict COLUMN`"),
        (f"--predict specie {TO_MODEL}", "did you mean `species`?"),
        (f"-D answer=softmax --predict bill_length_mm {TO_MODEL}", "the target 39.1 is no class"),
        (f"-D answer=softmax --predict year,body_mass_g {TO_MODEL}", "its targets are 2 numbers"),
        (f"--predict species --columns sex,Species {TO_MODEL}", "both an input and the target"),
        (f"--predict species --window 5 {TO_MODEL}", "`FeedForward` has no time"),
        (f"--labels few.txt {TO_MODEL}", "has 344 rows, but few.txt has 3"),
        (f"--labels stray.txt {TO_MODEL}", "row 344, column `1`: `one` is not a number"),
    ],
)
def test_a_mistake_is_found_before_training(nndsl_says, monkeypatch, options, message):
    monkeypatch.delattr("nndsl.model.Model.fit")
    if "link.safetensors" in options:
        symlink("penguins.csv", "link.safetensors")
    Path("few.txt").write_text("0\n1\n0\n")
    Path("stray.txt").write_text("0\n1\n" * 171 + "0\none\n")
    assert message in nndsl_says(f"train feed_forward --data penguins.csv {options}", 1).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--input penguins.csv -o penguins.csv", "it is one of the inputs"),
        ("--input penguins.csv -o out.doc", "end its name with one of `.csv`"),
        ("--input penguins.csv -D width=3", "is a trained model"),
        ("--input penguins.csv --read hh", "did you mean `h`?"),
        ("--input absent.csv", "cannot read absent.csv"),
        ("--input partial.csv", "has no column `bill_length_mm`"),
        ("--input wide.npy", "each row of wide.npy is [3], but `x` takes [10]"),
        ("--generate 5", "no output foresees the input"),
    ],
)
def test_run_refuses(nndsl_says, options, message):
    nndsl_says(f"{PENGUINS} --epochs 1 {TO_MODEL}")
    Path("partial.csv").write_text("island,sex\nDream,male\n")
    np.save("wide.npy", np.zeros((2, 3)))
    assert message in nndsl_says(f"run m.safetensors {options}", 1).err


def test_the_seed_decides_what_a_saved_model_draws(nndsl_says):
    Path("n.zoo").write_text("network N { x: input -> z: gaussian[2] -> y: output(target=x) }")
    np.save("x.npy", np.arange(12.0).reshape(4, 3))
    nndsl_says("train n.zoo --data x.npy --epochs 1 -o m.safetensors")
    first, again, other = (nndsl_says(f"run m.safetensors --input x.npy --seed {seed}").out for seed in (1, 1, 2))
    assert first == again != other
