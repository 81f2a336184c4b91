"""`--edge-list`, which gives a spec's `random` arrows their pairs."""

import json
from pathlib import Path

import pytest

import nndsl


@pytest.fixture(autouse=True)
def files(nndsl_says):
    arrows = "x: input[2] -[random(0.5), fixed]-> h: hidden[2](linear, bias=false) -[random(1)]-> y: output[1]"
    Path("n.zoo").write_text(f"network N {{ {arrows}(bias=false) }}")
    Path("in.csv").write_text("from,to,weight\n1,2,10\n2,1,100\n")
    Path("out.csv").write_text("pre,post,w\n1,1,1\n")
    Path("x.csv").write_text("a,b,y\n1,2,1\n3,4,2\n")


def test_lists_for_all_weights_make_a_spec_ready_to_run(nndsl_says):
    line = "run n.zoo --input x.csv --columns a,b --json --edge-list 'x->h=in.csv' --edge-list 'h->y=out.csv' --base 1"
    assert [[*row.values()] for row in json.loads(nndsl_says(line).out)["outputs"]] == [[200], [400]]


def test_a_trained_model_keeps_the_list(nndsl_says):
    said = nndsl_says("train n.zoo --data x.csv --predict y --epochs 1 --edge-list 'x->h=in.csv' -o m.safetensors")
    assert "in.csv counts its units from 1" in said.err
    assert nndsl.load_model("m.safetensors", "reference").weights["x->h"].toarray().tolist() == [[0, 100], [10, 0]]
    assert "is a trained model" in nndsl_says("run m.safetensors --input x.csv --edge-list in.csv", 1).err


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ("--edge-list 'x->h=in.csv'", 1, "has not been trained"),
        ("--untrained --edge-list in.csv", 1, "give a key: `x->h`, `h->y`"),
        ("--untrained --edge-list 'x->h=none.csv'", 1, "none.csv"),
        ("--untrained --edge-list 'x->h=in.csv' --edge-list 'x->h=out.csv'", 1, "given twice"),
        ("--untrained --edge-list 'x->h=out.csv'", 1, "give `--base 0` or `--base 1`"),
        ("--untrained --edge-list 'x->h=in.csv' -o in.csv", 1, "it is one of the inputs"),
        ("--weights w.safetensors --edge-list in.csv", 2, "does not go with --weights"),
        ("--untrained --base 1", 2, "goes with --edge-list"),
    ],
)
def test_mistakes(nndsl_says, options, status, message):
    assert message in nndsl_says(f"run n.zoo --input x.csv --columns a,b {options}", status).err
