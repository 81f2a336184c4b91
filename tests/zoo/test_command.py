"""The command reports honestly, keeps the test data out of validation, and agrees with the manual."""

import gzip
import re
from pathlib import Path

import numpy as np
import pytest

from benchmarks.zoo.__main__ import main
from benchmarks.zoo.rows import ROWS
from benchmarks.zoo.trial import AbsentDataError, Trial

ROOT = Path(__file__).parents[2]


def test_a_met_row_is_a_line_of_markdown(capsys):
    assert main(["extreme_learning", "--markdown", "--validation"]) == 0
    assert re.search(r"^\| `extreme_learning` \|.*\| below 0.0200 \| met \| [\d.]+ \|$", capsys.readouterr().out, re.M)


def test_a_missed_figure_fails_the_command(capsys):
    assert main(["extreme_learning", "--validation", "-D", "size=2"]) == 1
    assert "MISSED" in capsys.readouterr().out


def test_a_row_without_its_data_says_so_and_the_others_run(tmp_path, capsys):
    assert main(["lenet", "perceptron", "--data", str(tmp_path)]) == 1
    printed = capsys.readouterr().out
    assert "train-images-idx3-ubyte.gz is absent" in printed and "1 of 2 rows met" in printed


def test_an_unknown_row_is_refused(capsys):
    with pytest.raises(SystemExit):
        main(["lenett"])
    assert "there is no row called lenett" in capsys.readouterr().err


def test_validation_never_sees_the_test_rows():
    rows = np.arange(100)
    test, validation = (Trial(validation=way, seed=way).shuffled(rows, rows, 0.2) for way in (False, True))
    assert sorted([*validation.x, *validation.held_x, *test.held_x]) == list(rows)
    assert sorted([*test.x, *test.held_x]) == list(rows)


def test_validation_needs_no_test_images(tmp_path):
    labels = np.arange(10_003, dtype=np.uint8)
    for name, header, values in [("images-idx3", 16, labels.repeat(784)), ("labels-idx1", 8, labels)]:
        (tmp_path / f"train-{name}-ubyte.gz").write_bytes(gzip.compress(bytes(header) + values.tobytes(), 1))
    x, y, held_x, _ = Trial(fashion=tmp_path, validation=True).fashion_mnist()
    assert list(y) == list(np.round(255 * x[:, 0, 27, 27])) == [0, 1, 2] and len(held_x) == 10_000
    with pytest.raises(AbsentDataError):
        Trial(fashion=tmp_path).fashion_mnist()


def test_every_architecture_has_a_row_and_the_manual_lists_each():
    assert set(ROWS) == {path.stem for path in (ROOT / "zoo_specs").glob("*.zoo")} - {"forecaster"}
    manual = (ROOT / "docs" / "zoo.md").read_text(encoding="utf-8")
    assert re.findall(r"^\| `(\w+)` \|", manual.partition("## Method")[0], re.M) == list(ROWS)
