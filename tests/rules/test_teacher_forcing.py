"""Which delays out of an output carry its target in training, against a recurrence written out by hand."""

import json

import numpy as np
import pytest
from numerics import assert_close, normal

import nndsl
from nndsl.cli.main import main

CELLS = """
cell short { ports x; loop full; out = x; role output }
cell long { ports x; loop out -[delayed]-> x; out = x; role output }
"""
NETWORKS = {
    "x: input[2] -> y: short[2]": False,
    "x: input[2] -> y: long[2]": False,
    "x: input[2] -> y: output[2] -[delayed, unforced]-> y": False,
    "x: input[2] -> y: output[2] -[delayed]-> y": True,
    "x: input[2] -> y: short[2] -[delayed]-> y": True,
}


@pytest.mark.parametrize(("statements", "is_forced"), NETWORKS.items())
def test_the_training_loss(build, statements, is_forced):
    model, x, y = build(statements, CELLS), normal(3, 5, 2), normal(3, 5, 2, seed=1)
    (loop,) = (weight for key, weight in model.weights.items() if "@" in key)
    previous, loss = np.zeros((3, 2)), 0
    for step in range(5):
        out = x[:, step] @ model.weights["x->y"].T + previous @ loop.T
        loss += ((out - y[:, step]) ** 2).sum() / 15
        previous = y[:, step] if is_forced else out
    assert_close(model.gradients(x, y)[0], loss, dtype="float32")


@pytest.mark.parametrize(
    ("statements", "is_forced"),
    [*NETWORKS.items(), ("x: input[2] -> h: hidden[2] -> y: output[2] -[delayed]-> h; train layerwise", False)],
)
def test_check_shows_it(statements, is_forced, tmp_path, capsys):
    (path := tmp_path / "net.zoo").write_text(f"{CELLS} network N {{ {statements} }}")
    main(["check", str(path)])
    assert ("teacher forcing" in capsys.readouterr().out) == is_forced
    main(["check", str(path), "--json"])
    assert any(c["teacher_forcing"] for c in json.loads(capsys.readouterr().out)["connections"]) == is_forced


@pytest.mark.parametrize("arrow", ["h -[delayed, unforced]-> h", "y -[unforced]-> z: output[1]"])
def test_unforced_is_refused_where_it_would_change_nothing(arrow):
    with pytest.raises(nndsl.ZooError, match="no teacher forcing"):
        nndsl.parse(f"network N {{ x: input[2] -> h: hidden[2] -> y: output[2]; {arrow} }}")
