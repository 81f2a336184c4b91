"""A model file of each format, as it was first written. These files are never rewritten."""

import json
from pathlib import Path

import numpy as np
from numerics import assert_close

import nndsl
from nndsl.cli.main import main


def test_format_1_opens_whole(target):
    model = nndsl.load_model(Path(__file__).with_name("format_1.safetensors"), target)
    last_step = model(np.arange(8.0).reshape(1, 4, 2))[0, -1]
    assert_close(last_step, np.array([0.35171930794297884, 0.2549110671205326, 0.3933696249364885]))
    assert model.preparation.classes == {"y": ["a", "b", "c"]}
    assert model.weights["r@1->r"].nnz == 14


def test_format_2_follows_its_trend(target):
    model = nndsl.load_model(Path(__file__).with_name("format_2.safetensors"), target)
    x = np.array([[150, 1], [151, 0.5], [153, -0.5], [152, -1]])
    assert_close(
        model(x[None])[0, -1], np.array([151.97218202585714, 0.033909213878656586]), dtype=model.engine.backend.dtype
    )

    # The same, as the manual describes the fields.
    scaling, trend = model.preparation.scaling["u"], model.spec.trends["u"]
    assert trend.steps == (10, 0)
    scaled = (x - scaling.centre) / scaling.spread
    average = scaled[0, 0]
    for value in scaled[:, 0]:
        before, average = average, average + (value - average) * 2 / 11
    seen = scaled[-1] - [before + trend.offsets[0], 0]
    forecast = model.weights["u->y"] @ seen + model.weights["y.bias"] + [average + trend.offsets[0], 0]
    assert_close(model(x[None])[0, -1], forecast * scaling.spread + scaling.centre, dtype=model.engine.backend.dtype)


def test_format_3_keeps_its_edges(target):
    """It was imported from a convolution of size 1 between two transposes, which `@` does alone."""
    model = nndsl.load_model(Path(__file__).with_name("format_3.safetensors"), target)
    x = np.arange(24.0).reshape(2, 2, 3, 2)
    assert_close(model({"image:0": x}), x @ [[1, 3, 5], [2, 4, 6]] + [0.5, 0, -0.5])


def test_format_4_is_a_model_as_far_as_it_had_come(target):
    model = nndsl.load_model(Path(__file__).with_name("format_4.safetensors"), target)
    wanted = [0.64759791823526, 3.921217551069749, 7.194837183904237, 10.468456816738724]
    assert_close(model(np.arange(8.0).reshape(4, 2))[:, 0], np.array(wanted))


def test_format_5_reads_a_table_by_its_schema(tmp_path, capsys):
    """It was trained with `--by shop --case keep --missing=-999 --gaps fill`."""
    path = Path(__file__).with_name("format_5.safetensors")
    rows = ["04,7,Aa,-999", "01,7,AA,12", "01,007,AA,8", "02,7,AA,9", "05,7,AA,11", "06,7,Aa,10"]
    (tmp_path / "t.csv").write_text("day,shop,genes,level" + "".join(f"\n2024-03-{row}" for row in rows))
    main(["run", str(path), "--input", str(tmp_path / "t.csv"), "--target", "reference", "--json"])
    found = np.array([row["next(level)"] for row in json.loads(capsys.readouterr().out)["outputs"]])
    wanted = [10.9738391383, 12.7063089579, 9.1010037630, 7.5941503660, 11.7767507521, 9.3397519195]
    np.testing.assert_allclose(found, wanted, rtol=1e-10)

    # The same, as the manual describes the fields: shop 7 in order, with its skipped day and its missing level.
    model = nndsl.load_model(path, "reference")
    by_day = model(np.array([[[1, 0, 12], [1, 0, 9], [0, 0, 9], [0, 1, 9], [1, 0, 11], [0, 1, 10]]]))[0, :, 2]
    np.testing.assert_allclose(by_day[[3, 0, 1, 4, 5]], np.delete(found, 2))
    assert model.seen.complete


def test_names_match_as_they_did_before_format_5(tmp_path, capsys):
    """Its labels were `00501`, `02116` and `90210`. It took `007` as a number, `Aa` as `AA`, and `NA` as missing."""
    (tmp_path / "t.csv").write_text("zip,code,g,r,x,y\n02116,007,Aa,NA,0.5,02116\n501,100,BB,eu,,00501\n")
    model = Path(__file__).with_name("names.safetensors")
    main(["run", str(model), "--input", str(tmp_path / "t.csv"), "--target", "reference", "--json"])
    said = json.loads(capsys.readouterr().out)
    np.testing.assert_allclose([row["p(501)"] for row in said["outputs"]], [0.401238416, 0.193695172], rtol=1e-8)
    assert said["scores"]["y"]["confusion"]["counts"] == [[0, 0, 1], [1, 0, 0], [0, 0, 0]]


def test_the_defaults_of_arrows_are_part_of_the_format(target):
    """Its spec leaves all that it can unsaid. To change such a default, files must first say which they mean."""
    model = nndsl.load_model(Path(__file__).with_name("defaults.safetensors"), target)
    x = np.sin(np.arange(216.0)).reshape(1, 3, 2, 6, 6)
    assert_close(model(x), np.array([[-0.8672285056480696, -0.20755541678524714]]))


def test_the_defaults_of_settling_are_too(target):
    model = nndsl.load_model(Path(__file__).with_name("settling_defaults.safetensors"), target)
    wanted = [[1, 1, -1, -1, -1, -1, -1, 1, 1, 1, 1, -1], [1, 1, 1, -1, -1, 1, 1, 1, 1, 1, 1, 1]]
    assert model(np.sign(np.sin(np.arange(24.0) + 0.5)).reshape(2, 12)).tolist() == wanted
    assert (model.spec.graph.settle.steps, model.engine.backend.dtype) == (100, "f8" if target == "reference" else "f4")


def test_format_6_translates():
    """It was trained on three pairs of texts."""
    model = nndsl.load_model(Path(__file__).with_name("format_6.safetensors"), "reference")
    assert model.generate("", 9, given={"source": ["007", "é, b", "b"]}, temperature=0) == ["NA", "<&>", "x"]

    # The same, as the manual describes the fields.
    source, written = (model.preparation.texts[name].vocabulary for name in ("source", "target"))
    chances = model({"source": [list(map(source.index, "007"))], "target": [list(map(written.index, "\x02NA"))]})
    assert [written[token] for token in chances[0].argmax(1)] == ["N", "A", "\x03"]


def test_format_7_keeps_its_tokenizer():
    """It is the tiny GPT-2 of tests/checkpoints.py, in bfloat16. The figures are those of that forward pass."""
    model = nndsl.load_model(Path(__file__).with_name("format_7.safetensors"), "reference")
    wanted = [5.169817831847039e-06, 0.002549370255955319, 0.00041986733465656465]
    assert_close(model(["a c"])[0, -1, :3], np.array(wanted))
    assert model.generate("a c", 2, temperature=0) == "WW"
    tokenizer = model.preparation.tokenizer
    assert (tokenizer.start, tokenizer.ends) == (0, (1,))
    assert tokenizer.chat([{"role": "user", "content": "hi"}]) == "<s>user:hi\na:"


def test_format_7_keeps_its_framing_and_labels():
    """Likewise its ViT, which here resizes the shorter side to 14 pixels and crops 12."""
    model = nndsl.load_model(Path(__file__).with_name("format_7_photos.safetensors"), "reference")
    photo = (np.arange(28 * 42 * 3) * 7 % 256).astype(np.uint8).reshape(28, 42, 3)
    assert_close(model([photo]), np.array([[0.9349910010860717, 0.0003534920961829302, 0.06465550681774544]]))
    assert model.preparation.classes == {"label": ["crane (0)", "cat", "crane (2)"]}


def test_format_8_keeps_its_delays_and_its_synapse(target):
    model = nndsl.load_model(Path(__file__).with_name("format_8.safetensors"), target)
    x = np.sin(np.arange(28.0)).reshape(7, 4)
    wanted = np.array([-0.08860859318444764, -0.3992833760575855, 0.615449293113503])
    assert_close(model(x[None])[0, -1], wanted)
    delays = model.delays["x@pair->y"].toarray()
    assert delays.tolist() == [[1, 4, 0, 0], [2, 1, 2, 0], [4, 2, 1, 1]]

    # The same, as its spec and the manual describe it.
    w, keep = model.weights["x@pair->y"].toarray(), model.weights["x@pair->y.keep"][:, None]
    for step in range(7):
        pre = np.where((delays > 0) & (step >= delays), x[step - delays, np.arange(4)], 0)
        post = np.tanh((w * pre).sum(1) + model.weights["y.bias"])
        w = (keep * w + 0.1 * pre * post[:, None]).clip(-0.5, 0.5)
    assert_close(post, wanted, dtype=model.engine.backend.dtype)
