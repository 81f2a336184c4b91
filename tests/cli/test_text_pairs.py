"""A table of text pairs trains a network that translates, and attention is drawn as a heat map."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cli.printed import TO_MODEL

import nndsl
from nndsl import ZooError

SPEC = """network Reverse {
  source: tokens(clock=source) -> e: hidden[8] -[last]-> d: recurrent[8]; target: tokens -> d
  e -[attention(2, causal=false, query=d)]-> c: hidden[8] -> y: output(softmax, target=next(target)); d -> y
  train backprop(optimizer=adam(0.05), epochs=40)
}"""
PAIRS = {"007": "NA", "é, b": "<&>", "b": "x"}
STORED = shlex.quote(str(Path(__file__).parents[1] / "stored" / "format_6.safetensors"))


def write_pairs(text=None):
    Path("net.zoo").write_text(SPEC)
    Path("t.csv").write_text(text or pd.DataFrame(PAIRS.items(), columns=["from", "to"]).to_csv(index=False), "utf-8")


def test_a_model_learns_its_pairs_as_they_are_written(nndsl_says):
    write_pairs('from,to\n007,NA\n"e\u0301, b",<&>\nb,x\nalone,\n')
    said = nndsl_says(f"train net.zoo --data t.csv {TO_MODEL}")
    assert said.out.startswith("trained on 3 pairs")
    assert "`from` is taken as the source" in said.err and "left out 1 row with an empty text" in said.err
    model = nndsl.load_model("m.safetensors", "reference")
    assert [text.vocabulary for text in model.preparation.texts.values()] == [" ,07bé", "\x02\x03&<>ANx"]
    assert model.generate("", 9, given={"source": list(PAIRS)}, temperature=0) == list(PAIRS.values())
    assert model.generate("<", 9, given={"source": "é, b"}, temperature=0) == "&>"
    assert model.generate("", 9, given={"source": "é, b"}, temperature=0, until=">") == "<&"
    with pytest.raises(ZooError, match="'z' was not in the training texts for `source`"):
        model.generate("", 9, given={"source": "z"})


def test_the_holdout_is_scored_by_whole_texts_and_gives_no_characters(nndsl_says):
    write_pairs("id,target,source\n" + "".join(f"{n},{chr(945 + n)},{chr(1072 + n)}\n" for n in range(10)))
    said = nndsl_says(f"train net.zoo --data t.csv --holdout 0.2 --epochs 1 --json {TO_MODEL}")
    assert json.loads(said.out)["scores"] == {"y": {"accuracy": 0.0, "right": 0, "count": 2}}
    assert [len(x.vocabulary) for x in nndsl.load_model("m.safetensors").preparation.texts.values()] == [8, 10]


def test_a_dataframe_is_a_table_of_pairs():
    model = nndsl.parse(SPEC).compile("reference")
    model.fit(pd.DataFrame({"b": PAIRS.values(), "a": PAIRS.keys()}), "b", epochs=1)
    assert [text.column for text in model.preparation.texts.values()] == ["a", "b"]


@pytest.mark.parametrize(
    ("text", "rows", "score"),
    [
        ("to,id,from\nNA,1,007\ny,2,b\n,3,b\n", ["NA", "x", "x"], {"to": {"accuracy": 0.5, "right": 1, "count": 2}}),
        ("from\nb\n007\n", ["x", "NA"], {}),
        ("b\n007\n", ["x", "NA"], {}),
    ],
)
def test_a_table_is_translated_and_scored(nndsl_says, text, rows, score):
    write_pairs(text)
    said = json.loads(nndsl_says(f"run {STORED} --input t.csv --json").out)
    assert ([row["to"] for row in said["outputs"]], said["scores"]) == (rows, score)


def test_texts_from_the_command_line_and_from_lines(nndsl_says):
    said = nndsl_says(f"run {STORED} --text 007 --text '' --text zb")
    assert said.out == "NA\n\nx\n" and "out of 1 row: 'z'" in said.err
    Path("lines.txt").write_text("é, b\nb\n", "utf-8")
    assert nndsl_says(f"run {STORED} --input lines.txt --keep from").out == "from\tto\né, b\t<&>\nb\tx\n"


def drawn(path):
    """The labels of a heat map, and the colour of each cell by its place."""
    svg = Path(path).read_text("utf-8")
    cells = re.findall(r'<rect x="(\S+)" y="(\S+)"[^>]* rx="0" fill="(#\w+)"', svg)
    return re.findall(r">([^<]+)</text>", svg), [(float(y), float(x), colour) for x, y, colour in cells]


def test_a_translation_is_drawn_with_its_characters(nndsl_says):
    nndsl_says(f"run {STORED} --text 'é, b' --read c.attention -o a.svg")
    labels, _ = drawn("a.svg")
    assert labels[0] == "c.attention, head 0"
    assert labels[-8:] == ["&lt;", "&amp;", "&gt;", "end", "é", ",", "\N{OPEN BOX}", "b"]


def test_any_attention_is_drawn_for_the_first_row(nndsl_says):
    Path("net.zoo").write_text("network N { x: input[2] -[attention(1, causal=true)]-> y: output[2] }")
    np.savez("x.npz", x=np.ones((2, 4, 2)), lengths=[3, 4])
    nndsl_says("run net.zoo --untrained --input x.npz --read y.attention -o a.svg")
    labels, cells = drawn("a.svg")
    assert labels[-6:] == list("012012")
    places = [(round(y / 24), round(x / 24)) for y, x, _ in cells]
    assert places == [(0, 0), (1, 0), (1, 1), (2, 0), (2, 1), (2, 2)]
    reds = [int(colour[1:3], 16) for *_, colour in cells]
    np.testing.assert_allclose((255 - np.array(reds)) / (255 - reds[0]), [1, 1 / 2, 1 / 2, *[1 / 3] * 3], atol=0.015)


@pytest.mark.parametrize(
    ("text", "line", "message"),
    [
        ("a,b,c\nx,y,z\n", f"train net.zoo --data t.csv {TO_MODEL}", "cannot tell the source and the target"),
        ("a,b\nx,\x03\n", f"train net.zoo --data t.csv {TO_MODEL}", "row 2, column `b`"),
        (None, f"train net.zoo --data t.csv --window 3 {TO_MODEL}", "`--window` does not go with"),
        (None, "run net.zoo --untrained --input t.csv", "not trained on pairs of texts"),
        ("to\nx\n", f"run {STORED} --input t.csv", "cannot tell the source"),
        (None, f"run {STORED} --generate 5", "none is given"),
        (None, f"run {STORED} --text b --read d", "only an attention can be read"),
    ],
)
def test_mistakes(nndsl_says, text, line, message):
    write_pairs(text)
    assert message in nndsl_says(line, 1).err
