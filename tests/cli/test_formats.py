"""A table gives the same model and the same answers in every kind of file, and through a pipe."""

import csv
import io
import json
import os
import re
import subprocess
import sys
import threading
import zipfile
from datetime import datetime, timedelta
from decimal import Decimal
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cli.printed import TO_MODEL

from nndsl.data.readers.tables import read_table

CLASSIFIER = "network A { x: input -> h: hidden[3] -> y: output(softmax); train backprop(epochs=2) }"
NAMES = ["=1+1", "+x", "-x", "@x", "-1.5"]
ROWS = [
    {
        "day": datetime(2024, 1, 1) + timedelta(n),
        "mass": None if n == 3 else round(np.sin(n) * 9, 2),
        "legs": n % 4,
        "flies": n % 3 == 0,
        "home": None if n == 5 else ["wood", "pond"][n % 2],
        "kind": None if n == 7 else ["ant", "bee", "cow"][n % 3],
    }
    for n in range(30)
]


def write_csv(path, rows):
    with Path(path).open("w", newline="") as file:
        csv.writer(file).writerows([rows[0], *(row.values() for row in rows)])


def write_parquet(path, rows):
    columns = pa.Table.from_pylist(rows).to_pydict()
    typed = {"mass": pa.float32(), "kind": pa.dictionary(pa.int8(), pa.string())}
    pq.write_table(pa.table({n: pa.array(c, typed.get(n)) for n, c in columns.items()}), path, row_group_size=7)


def write_xlsx(path, rows):
    book = openpyxl.Workbook()
    for row in [["Field notes"], [], list(rows[0]), *(list(row.values()) for row in rows)]:
        book.active.append(row)
    book.create_sheet("remarks").append(["not this one"])
    book.active = 1 if "mass" in rows[0] else 0  # a sheet of remarks is passed over, even if it was open
    book.save(path)


def write_jsonl(path, rows):
    sparse = ({key: value for key, value in row.items() if value is not None} for row in rows)
    Path(path).write_bytes(("\ufeff" + "".join(json.dumps(row, default=str) + "\r\n\n" for row in sparse)).encode())


WRITERS = {"csv": write_csv, "parquet": write_parquet, "xlsx": write_xlsx, "jsonl": write_jsonl}


@pytest.fixture
def answers(nndsl_says):
    Path("a.zoo").write_text(CLASSIFIER)
    write_csv("t.csv", ROWS)
    nndsl_says(f"train a.zoo --data t.csv --predict kind {TO_MODEL}")
    return nndsl_says("run m.safetensors --input t.csv").out


@pytest.mark.parametrize("kind", WRITERS)
def test_each_kind_of_file_trains_and_runs_alike(nndsl_says, answers, kind):
    WRITERS[kind](f"u.{kind}", ROWS)
    assert nndsl_says(f"run m.safetensors --input u.{kind}").out == answers
    said = nndsl_says(f"train a.zoo --data u.{kind} --predict kind {TO_MODEL}").err
    for words in "left out 1 row with no target", "filled 2 missing cells", "`day`, which holds dates":
        assert words in said
    assert nndsl_says("run m.safetensors --input t.csv").out == answers
    assert len(answers.splitlines()) == 1 + len(ROWS)


@pytest.mark.parametrize("kind", WRITERS)
def test_labels_and_a_stray_word_in_each_kind(nndsl_says, answers, kind):
    WRITERS[kind](f"l.{kind}", [{"kind": row["kind"]} for row in ROWS])
    scored = nndsl_says("run m.safetensors --input t.csv --predict kind -o out.csv").out
    assert nndsl_says(f"run m.safetensors --input t.csv --labels l.{kind}").out == scored
    WRITERS[kind](f"u.{kind}", [row | {"legs": "six" if n == 9 else str(n)} for n, row in enumerate(ROWS)])
    row = {"csv": 11, "parquet": 10, "xlsx": 13, "jsonl": 19}[kind]
    said = nndsl_says(f"train a.zoo --data u.{kind} --predict kind {TO_MODEL}", 1).err
    assert f"row {row}, column `legs`: `six` is not a number" in said


@pytest.mark.parametrize("kind", WRITERS)
def test_standard_input_and_a_named_pipe(nndsl_says, answers, monkeypatch, kind):
    WRITERS[kind]("u", ROWS)
    content = Path("u").read_bytes()
    for name in "-", "/dev/stdin":
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        assert nndsl_says(f"run m.safetensors --input {name}").out == answers
    assert "standard input is empty" in nndsl_says("run m.safetensors --input -", 1).err
    if not hasattr(os, "mkfifo"):
        return
    os.mkfifo("pipe")
    threading.Thread(target=Path("pipe").write_bytes, args=[content], daemon=True).start()
    nndsl_says(f"train a.zoo --data pipe --predict kind {TO_MODEL}")
    assert nndsl_says("run m.safetensors --input t.csv").out == answers


def test_the_copy_of_standard_input_is_deleted_though_an_array_mapped_it(nndsl_says, tmp_path):
    Path("a.zoo").write_text("network A { x: input[100] -> y: output[1] }")
    np.save("x.npy", np.ones((1000, 100), "float32"))
    (temporary := tmp_path / "temporary").mkdir()
    command = [sys.executable, "-m", "nndsl", "run", "a.zoo", "--untrained", "--target", "reference", "--input", "-"]
    settings = {"env": os.environ | {"TMPDIR": str(temporary)}, "capture_output": True}
    ended = subprocess.run(command, input=Path("x.npy").read_bytes(), **settings)
    assert (ended.returncode, ended.stdout.count(b"\n")) == (0, 1001), ended.stderr
    assert list(temporary.iterdir()) == []


@pytest.mark.parametrize("kind", ["parquet", "xlsx", "jsonl"])
def test_a_file_that_is_cut_short_is_refused(nndsl_says, answers, kind):
    WRITERS[kind](path := Path(f"u.{kind}"), ROWS)
    path.write_bytes(path.read_bytes()[:-20])
    assert f"error: {path}" in nndsl_says(f"run m.safetensors --input {path}", 1).err


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("[1, 2]", "row 2: `[1, 2]` is not an object"),
        ('{"a": 1, "a": 2}', "`a` is repeated"),
        ('{"a": "\\ud800"}', "row 2: a `\\u` escape"),
    ],
)
def test_a_line_that_is_no_record_is_refused(nndsl_says, answers, line, message):
    Path("u.jsonl").write_text('{"a": 1}\n' + line)
    assert message in nndsl_says("run m.safetensors --input u.jsonl", 1).err


def test_a_formula_counts_by_its_result(nndsl_says, answers):
    write_xlsx("u.xlsx", [row | {"legs": "=1+1"} if n == 2 else row for n, row in enumerate(ROWS)])
    assert "row 6, column C: its formula" in nndsl_says("run m.safetensors --input u.xlsx", 1).err
    with zipfile.ZipFile("u.xlsx") as bare, zipfile.ZipFile("v.xlsx", "w") as worked_out:
        for name in bare.namelist():
            worked_out.writestr(name, re.sub(rb"</f><v ?(/>|></v>)", b"</f><v>2</v>", bare.read(name)))
    assert nndsl_says("run m.safetensors --input v.xlsx").out == answers


def test_a_sheet_with_merged_cells_a_margin_and_a_total(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Notes"], ["home", "legs", "share"], ["wood", 6, 0.25], [None, 8, 0.5], [None, 2, 1], ["Total", 16]]:
        book.active.append([None, *row])
    book.active["D3"].number_format = "0%"
    for cells in "B1:D1", "B3:B4":
        book.active.merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    table = read_table(tmp_path / "t.xlsx", print)
    assert [list(table.cells(name)) for name in ("home", "share")] == [["wood", "wood", ""], ["0.25", "0.5", "1"]]


def test_numbers_of_32_bits_are_those_that_their_text_would_give(tmp_path):
    random = np.random.default_rng(0)
    values = (random.normal(size=2000) * 10.0 ** random.integers(-9, 5, 2000)).astype(np.float32)
    values[::2] = values[::2].round(3)
    pq.write_table(pa.table({"a": values}), tmp_path / "t")
    assert read_table(tmp_path / "t", pytest.fail).cells("a").numbers.tolist() == [float(str(x)) for x in values]


def test_lists_of_any_length_and_depth_in_parquet(tmp_path):
    columns = {
        "v": [[1], None, [], [2, 3]],
        "s": [[{"k": " a"}], [None], None, None],
        "f": pa.array([[[4]], [[5]], [None], [[6]]], pa.list_(pa.list_(pa.int8()), 1)),
        "m": pa.array([[("k", 7)], [], None, []], pa.map_(pa.string(), pa.int8())),
    }
    pq.write_table(pa.table(columns), tmp_path / "t", row_group_size=2)
    table = read_table(tmp_path / "t", pytest.fail)
    assert {name: ",".join(table.cells(name)) for name in table.names} == {
        "v[0]": "1,,,2",
        "v[1]": ",,,3",
        "s[0].k": "a,,,",
        "f[0][0]": "4,5,,6",
        "m[0].key": "k,,,",
        "m[0].value": "7,,,",
    }


def test_each_type_of_parquet_column_has_a_text(tmp_path):
    values = {"1.50": Decimal("1.50"), "1.25": timedelta(hours=30), "a\\xff": b"a\xff", "": None, "true": True}
    pq.write_table(pa.table({f"c{text}": [value] for text, value in values.items()}), tmp_path / "t")
    assert [column[0] for column in read_table(tmp_path / "t", pytest.fail).columns] == list(values)


@pytest.mark.parametrize("kind", ["parquet", "jsonl"])
def test_lists_and_objects_become_columns(nndsl_says, kind):
    Path("a.zoo").write_text("network A { x: input -> y: output(target=x); train ridge(alpha=1) }")
    WRITERS[kind](f"u.{kind}", [{"v": [n, 2.5], "bill": {"depth": -n} if n else None} for n in range(4)])
    assert "1 in `bill.depth`" in nndsl_says(f"train a.zoo --data u.{kind} {TO_MODEL}").err
    assert nndsl_says(f"run m.safetensors --input u.{kind}").out.startswith("v[0]\tv[1]\tbill.depth\n")


@pytest.fixture
def formulas(nndsl_says):
    """A model that tells each of `NAMES` without fail."""
    Path("a.zoo").write_text("network A { x: input -> y: output; train ridge(alpha=0.001) }")
    write_csv("t.csv", [{"key": f"k{n % 5}", "=kind": NAMES[n % 5]} for n in range(10)])
    nndsl_says(f"train a.zoo --data t.csv --predict =kind {TO_MODEL}")


def test_what_looks_like_a_formula_stays_text(nndsl_says, formulas):
    for kind in WRITERS:
        nndsl_says(f"run m.safetensors --input t.csv -o out.{kind}")
    guarded = ["'=kind", *["'=1+1", "'+x", "'-x", "'@x", "-1.5"] * 2]
    rows = list(csv.reader(Path("out.csv").read_text().splitlines()))
    assert [row[0] for row in rows] == guarded
    piped = nndsl_says("run m.safetensors --input t.csv").out
    assert [line.split("\t")[0] for line in piped.splitlines()] == guarded
    sheet = openpyxl.load_workbook("out.xlsx").active
    assert [(cell.value, cell.data_type) for cell in sheet["A"]] == [(name, "s") for name in ["=kind", *NAMES * 2]]
    objects = [json.loads(line) for line in Path("out.jsonl").read_text().splitlines()]
    numbers = np.array([row[1:] for row in rows[1:]], float)
    for records in objects, pq.read_table("out.parquet").to_pylist():
        assert [record["=kind"] for record in records] == NAMES * 2
        np.testing.assert_allclose([list(record.values())[1:] for record in records], numbers, rtol=1e-8)
    assert [list(row[1:]) for row in sheet.values][1:] == numbers.tolist()
    assert "10 of 10 right" in nndsl_says("run m.safetensors --input t.csv --labels out.csv").out


def test_the_confusion_matrix_has_a_row_for_each_true_class(nndsl_says):
    Path("a.zoo").write_text("network A { x: input -> y: output; train ridge(alpha=0.001) }")
    Path("t.csv").write_text("size,kind\n1,ant\n2,ant\n8,cow\nNA,\n9,cow\n")
    Path("l.txt").write_text("ant\ncow\nCOW\nNA\nelk\n")
    nndsl_says(f"train a.zoo --data t.csv --predict kind {TO_MODEL}")
    assert nndsl_says("run m.safetensors --input t.csv --labels l.txt").out.splitlines() == [
        "2 of 4 right (50.00%, error 50.00%); always the majority class: 50.00%",
        "",
        "true \\ predicted  ant  cow",
        "ant                 1    0",
        "cow                 1    1",
        "(other)             0    1",
    ]
    confusion = {"true": ["ant", "cow", "(other)"], "predicted": ["ant", "cow"], "counts": [[1, 0], [1, 1], [0, 1]]}
    baseline = {"baseline": 0.5, "baseline_kind": "majority"}
    assert json.loads(nndsl_says("run m.safetensors --input t.csv --labels l.txt --json").out) == {
        "rows": 5,
        "scores": {"y": {"accuracy": 0.5, "right": 2, "count": 4, "confusion": confusion} | baseline},
        "filled": {"size": 1},
    }
    outputs = json.loads(nndsl_says("run m.safetensors --input t.csv --json").out)["outputs"]
    assert [row["kind"] for row in outputs[:3]] == ["ant", "ant", "cow"]


def test_a_hundred_classes_get_a_line_each(nndsl_says):
    Path("a.zoo").write_text("network A { x: input -> y: output; train ridge(alpha=0.001) }")
    np.save("x.npy", np.eye(100))
    np.save("y.npy", labels := np.arange(100))
    nndsl_says(f"train a.zoo --data x.npy --labels y.npy {TO_MODEL}")
    np.save("y.npy", np.where(labels < 5, 4, labels))
    lines = nndsl_says("run m.safetensors --input x.npy --labels y.npy").out.splitlines()
    assert lines[2:5] == [
        "true  right  of  taken for",
        "4         1   5  0 (1), 1 (1), 2 (1), 1 more",
        "5         1   1",
    ]
    assert len(lines) == 3 + 96
