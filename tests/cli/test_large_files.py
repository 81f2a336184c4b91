"""A file that is read in pieces gives what it gives when it is read whole."""

import gzip
import struct
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pyarrow.csv
import pyarrow.parquet
import pytest
from cli.printed import TO_MODEL

import nndsl
from nndsl.data import prediction, roles, training
from nndsl.data.readers import arrays, text
from nndsl.data.tables import table
from nndsl.memory import collector_paused

ROWS = 400
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(ROWS, 2)).round(4)
LINES = ["a,b,kind,y", *(f"{a},{b},{'pq'[n % 2]},{'no' if a < b else 'yes'}" for n, (a, b) in enumerate(X))]
CLEAN = "\n".join(LINES) + "\n"
CLASSIFIER = "network A { x: input -> h: hidden[3] -> y: output(softmax); train backprop(epochs=1) }"


def peak():
    return tracemalloc.get_traced_memory()[1]


def with_row(line, at=300):
    return "\n".join([*LINES[:at], line, *LINES[at:]]) + "\n"


@pytest.fixture
def both_ways(nndsl_says, monkeypatch):
    """Runs a command on whole files and then in small pieces, and compares all that it says and writes."""
    monkeypatch.setattr(roles, "ROWS_PER_SLICE", 16)

    def run(line, status=0):
        outcomes = []
        for in_pieces in (False, True):
            with monkeypatch.context() as patch:
                if in_pieces:
                    patch.setattr(text, "CHARACTERS_IN_CHUNK", 1)
                    patch.setattr(text, "FEWEST_ROWS_IN_CHUNK", 30)
                    patch.setattr(arrays, "SMALL", 0)
                said = nndsl_says(line, status)
            written = {path.name: path.read_bytes() for path in Path().glob("out.*")}
            outcomes.append((said.out, sorted(said.err.splitlines()), written))
        assert outcomes[0] == outcomes[1]
        return said

    return run


@pytest.fixture
def trained(nndsl_says):
    Path("a.zoo").write_text(CLASSIFIER)
    Path("t.csv").write_text(CLEAN)
    nndsl_says(f"train a.zoo --data t.csv --predict y {TO_MODEL}")


SAVED = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "tabs and spaces": CLEAN.replace(",", " \t "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in LINES),
    "margins": "Field notes\n\n" + CLEAN + "Total,3,,\n" + ",,,\n" * 200 + "Source: our own,,,",
    "empty rows": with_row("\n , ,,\n   "),
    "a cell of many lines": with_row('1,2,"p' + "\nand so on" * 300 + '",no'),
    "a space before a quote": with_row('1,2, "p",no'),
    "gaps and strangers": with_row("NA,,r,maybe").replace("\n-0.1", "\n?,1,s,no\n-0.1"),
    "odd numbers": with_row("+1.,\N{MINUS SIGN}.5e1,p,no"),
    "other units": CLEAN + "1e5,1e5,p,no\n" * 30,
    "a separator at each end": CLEAN.replace("\n", ",\n"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_table_means_the_same_in_pieces(trained, both_ways, way):
    Path("t.csv").write_bytes(SAVED[way].encode())
    assert "right" in both_ways("run m.safetensors --input t.csv -o out.csv").out
    both_ways("train a.zoo --data t.csv --predict y --holdout 0.2 -o out.safetensors")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,2,p", "row 301: `1, 2, p` has 3 cells"),
        ("1,2,p,no,5", "row 301: `1, 2, p, no, 5` has 5 cells"),
        ("1,two,p,no", "row 301, column `b`: `two` is not a number"),
        ("1,inf,p,no", "row 301, column `b`: `inf` is not a number"),
        ("1,-nan,p,no", "row 301, column `b`: `-nan` is not a number"),
        ('1,"2,5",p,no', "row 301, column `b`: `2,5` is among numbers that have a decimal point"),
        ('1,2,"p,no', "row 301: a quote is not closed"),
        ('1,2,"p"q,no', "row 301: a cell goes on after its closing quote"),
        (LINES[0], "row 301: the header is repeated"),
        ("1,2,\xe9,no", "line 301 is not UTF-8"),
    ],
)
def test_a_late_fault_names_its_row_and_spares_the_old_file(trained, both_ways, line, message):
    Path("t.csv").write_bytes(with_row(line).encode("latin-1"))
    Path("out.csv").write_text("old")
    assert message in both_ways("run m.safetensors --input t.csv -o out.csv", 1).err
    assert Path("out.csv").read_text() == "old"
    assert not list(Path().glob("*.part"))


def test_labels_keep_step_with_the_pieces(trained, both_ways):
    labels = [line.rpartition(",")[2] for line in LINES]
    Path("labels.txt").write_text("\n".join(labels))
    scored = both_ways("run m.safetensors --input t.csv --labels labels.txt").out
    assert scored.splitlines()[0] == both_ways("run m.safetensors --input t.csv").err.strip()
    Path("labels.txt").write_text("\n".join(labels[:-5]))
    assert "has 400 rows" in both_ways("run m.safetensors --input t.csv --labels labels.txt", 1).err


def test_a_lone_column_keeps_its_gaps(both_ways):
    Path("a.zoo").write_text("network A { x: input -> y: output(target=x); train ridge(alpha=50) }")
    Path("t.csv").write_text("a\n" + "".join(f"{a}\n" + "\n" * (n % 150 == 7) for n, a in enumerate(X[:, 0])))
    both_ways("train a.zoo --data t.csv -o out.safetensors")
    assert "filled 3 missing cells" in both_ways("run out.safetensors --input t.csv").err


@pytest.mark.parametrize(
    "body",
    [
        "x: input -> y: output(target=x); train ridge(alpha=500)",
        "x: input -[distance]-> map: hidden[3, 3](linear); train kohonen(epochs=1)",
        "x: input[2] -> h: gru[2] -> y: output(target=next(x)); train backprop(epochs=1)",
    ],
)
def test_an_array_and_its_score_are_the_same_in_pieces(nndsl_says, both_ways, body):
    Path("a.zoo").write_text(f"network A {{ {body} }}")
    x = (X.reshape(100, 4, 2) if "gru" in body else X).astype(">f4")
    np.save("x.npy", x)
    idx = struct.pack(f">HBB{x.ndim}I", 0, 0x0D, x.ndim, *x.shape) + x.tobytes()
    Path("x.gz").write_bytes(gzip.compress(idx))
    nndsl_says(f"train a.zoo --data x.npy {TO_MODEL}")
    for name in ("x.npy", "x.gz"):
        assert " over " in both_ways(f"run m.safetensors --input {name} -o out.npy").out
        np.testing.assert_allclose(np.load("out.npy"), nndsl.load_model("m.safetensors", "reference")(x), atol=1e-12)
    for content, fault in (idx[:-1], "cut short"), (idx + b"\0", "too long"):
        Path("x.idx").write_bytes(content)
        assert fault in both_ways("run m.safetensors --input x.idx -o out.npy", 1).err


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_ten_times_the_rows_take_no_more_memory(trained, nndsl_says, monkeypatch, kind):
    monkeypatch.setattr(roles, "ROWS_PER_SLICE", 1000)
    monkeypatch.setattr(table, "CELLS_IN_CHUNK", 2**12)
    monkeypatch.setattr(text, "CHARACTERS_IN_CHUNK", 2**14)
    held, peaks, run = [], [], prediction._located
    monkeypatch.setattr(prediction, "_located", lambda *a: held.append(pyarrow.total_allocated_bytes()) or run(*a))
    for copies in (10, 30, 300, 300):  # the first only imports, and in any one a table of Python's own may double
        Path("t.csv").write_text("\n".join([LINES[0], *LINES[1:] * copies]))
        pyarrow.parquet.write_table(pyarrow.csv.read_csv("t.csv"), "t.parquet", row_group_size=5000)
        held.clear()
        tracemalloc.start()
        with collector_paused():  # or the peak would turn on when it happens to run
            nndsl_says(f"run m.safetensors --input t.{kind} -o out.csv")
        peaks.append(tracemalloc.get_traced_memory()[1] + max(held))
        tracemalloc.stop()
        if copies == 300 and peaks[-1] < 1.3 * peaks[1]:
            break
    assert min(peaks[2:]) < 1.3 * peaks[1]


def test_training_on_a_large_npy_makes_no_copy_of_it(nndsl_says, monkeypatch):
    monkeypatch.setattr(arrays, "MOST_COPIED", 2**14)
    monkeypatch.setattr("nndsl.runtime.inputs.batch.VALUES_CHECKED_AT_ONCE", 2**14)
    Path("a.zoo").write_text(CLASSIFIER)
    np.save("x.npy", x := RANDOM.normal(5, 2, (8000, 500)).astype(np.float32))
    np.save("y.npy", np.arange(8000) % 2)
    np.savez("xy.npz", x=x, y=np.arange(8000) % 2)
    fed, fit, read = [], nndsl.Model.fit, training.load
    monkeypatch.setattr(training, "load", lambda *a: tracemalloc.reset_peak() or read(*a))  # once the spec is read
    monkeypatch.setattr(nndsl.Model, "fit", lambda m, x, *a, **k: fed.append((x["x"], peak())) or fit(m, x, *a, **k))
    nndsl_says("train a.zoo --data xy.npz --holdout 0.1 --batch 500 -o whole.safetensors")
    tracemalloc.start()
    nndsl_says(f"train a.zoo --data x.npy --labels y.npy --holdout 0.1 --batch 500 {TO_MODEL}")
    tracemalloc.stop()
    assert isinstance(fed[1][0], np.memmap) and fed[1][1] < x.nbytes / 4
    np.testing.assert_array_equal(fed[0][0], fed[1][0])
    scaling = nndsl.load_model("m.safetensors", "reference").preparation.scaling["x"]
    np.testing.assert_allclose(scaling.spread, fed[0][0].std(0, float), rtol=1e-6)


@pytest.mark.parametrize(
    ("files", "library"), [("t.csv -o out.parquet", "pandas"), ("t.parquet -o out.csv", "pandas"), ("x.npy", "pyarrow")]
)
def test_no_needless_library_is_imported(trained, files, library):
    pyarrow.parquet.write_table(pyarrow.csv.read_csv("t.csv"), "t.parquet")
    np.save("x.npy", np.ones((2, 4)))
    line = f"run m.safetensors --input {files} --target reference"
    code = f"import sys, nndsl.cli.main as m; sys.exit(m.main({line.split()}) or {library!r} in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
