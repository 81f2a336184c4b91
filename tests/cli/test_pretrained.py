"""`nndsl import` of a model in the hub's layout, and `nndsl run` on texts, photos and prompts."""

import json
from pathlib import Path

import checkpoints
import numpy as np
import pytest
from numerics import assert_close
from PIL import Image

import nndsl


def imported(nndsl_says, checkpoint):
    nndsl_says(f"import {checkpoint.write('tiny.v1')} -o out")
    return "run out/tiny.v1.safetensors"


def rows_of(outcome):
    return json.loads(outcome.out)["outputs"]


def test_the_imported_spec_stands_alone_with_the_models_sizes(nndsl_says):
    imported(nndsl_says, checkpoints.llama(tied=False))
    text = Path("out/tiny.v1.zoo").read_text(encoding="utf-8")
    assert "width=16, depth=2" in text
    assert "network Llama" not in text
    shapes = {key: weight.shape for key, weight in nndsl.parse(text).spec.graph.weights.items()}
    assert shapes == {
        key: x.shape for key, x in nndsl.load_model("out/tiny.v1.safetensors", "reference").weights.items()
    }
    nndsl_says("draw out/tiny.v1.zoo --view layers -o out/tiny.svg")
    assert "is there already" in nndsl_says("import tiny.v1 -o out", 1).err
    assert "for ONNX files" in nndsl_says("import tiny.v1 -o other --pixels unit", 1).err


def test_a_column_of_texts_is_classified_and_scored(nndsl_says):
    checkpoint = checkpoints.bert("DistilBert")
    run = imported(nndsl_says, checkpoint)
    wanted = np.array([checkpoint(row) for row in ([2, 5, 6, 8, 3], [2, 7, 12, 7, 3], [2, 3])])
    labels = np.array(["bad", "good", "mixed"])[wanted.argmax(1)]
    Path("t.csv").write_text(f'id,review,truth\n7,a good film,{labels[0]}\n8,"bad, bad",{labels[1]}\n9,,{labels[2]}\n')
    Path("lines.txt").write_text("a good film\nbad, bad\n\n")
    Path("one.csv").write_text('text\na good film\n"bad, bad"\n""\n')
    for source in ("--input t.csv", "--input lines.txt", "--text 'a good film' --text 'bad, bad' --text ''"):
        rows = rows_of(nndsl_says(f"{run} {source} --json"))
        assert_close(np.array([[row[f"p({x})"] for x in ("bad", "good", "mixed")] for row in rows]), wanted)
    assert [row["label"] for row in rows_of(nndsl_says(f"{run} --input one.csv --json"))][:2] == list(labels[:2])
    said = nndsl_says(f"{run} --input t.csv --predict truth --keep id")
    assert "3 of 3 right" in said.err
    assert said.out.splitlines()[1].startswith(f"7\t{labels[0]}\t")
    first, second, _ = wanted.argmax(1)
    Path("n.csv").write_text(f'text,truth\na good film,{first}\n"bad, bad",{(second + 1) % 3}\n')
    said = nndsl_says(f"{run} --input n.csv --predict truth")
    assert "1 of 2 right" in said.err
    assert "the numbers of the classes" in said.err
    assert "1 text reached the limit of 24 tokens" in nndsl_says(f"{run} --text '{'a ' * 30}'").err
    assert "name it with `--columns`" in nndsl_says(f"{run} --input penguins.csv", 1).err
    assert "does not write them" in nndsl_says(f"{run} --generate 3", 1).err


def test_a_folder_of_photos_is_framed_and_scored_by_its_subfolders(nndsl_says):
    checkpoint = checkpoints.vit()
    run = imported(nndsl_says, checkpoint)
    Path("photos/cat").mkdir(parents=True)
    image = Image.fromarray(checkpoints.photo(30).astype(np.uint8).T)
    image.save("photos/cat/a.png")
    said = nndsl_says(f"{run} --input photos --json")
    wanted = checkpoint(np.asarray(image.resize((12, 12), Image.Resampling.BILINEAR)).transpose(2, 0, 1))
    assert rows_of(said)[0]["p(cat)"] == pytest.approx(wanted[1], rel=1e-10)
    assert json.loads(said.out)["scores"]["label"]["right"] == (wanted.argmax() == 1)
    assert "takes photos" in nndsl_says(f"{run} --text cat", 1).err
    np.save("scaled.npy", checkpoints.photo(12)[None] / 255)
    assert "pixels from 0 to 255" in nndsl_says(f"{run} --input scaled.npy", 1).err


def test_a_prompt_is_continued_as_in_python_and_printed_as_it_comes(nndsl_says, monkeypatch, capsys):
    run = imported(nndsl_says, checkpoints.gpt2()) + " --generate 5 --temperature 0"
    model = nndsl.load_model("out/tiny.v1.safetensors", "reference")
    wanted = model.generate("a cat", 5, temperature=0)
    assert nndsl_says(f"{run} --prime 'a cat'").out == f"a cat{wanted}\n"
    assert nndsl_says(f"{run} --prime 'a cat' --until '{wanted[0]}'").out == "a cat\n"
    nndsl_says(f"{run} --prime hi --chat -o answer.txt")
    assert Path("answer.txt").read_text("utf-8") == model.generate(
        [{"role": "user", "content": "hi"}], 5, temperature=0
    )
    said = nndsl_says(f"{run} --prime {'a' * 20}", 1)
    assert "at most 24 steps" in said.err
    assert not said.out

    def pieces(*_):
        yield "b"
        assert capsys.readouterr().out == "ab"
        yield "\x1b"

    monkeypatch.setattr("nndsl.cli.prompting.text_pieces", pieces)
    assert nndsl_says(f"{run} --prime a").out == "\\x1b\n"
