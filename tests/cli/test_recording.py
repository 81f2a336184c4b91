"""`run` over time: rasters, traces and event tables, and long runs in blocks."""

import json
import tracemalloc
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest
from cli.printed import TO_MODEL, rows_of, write_table

import nndsl
from nndsl.data import roles
from nndsl.data.recording import Recording, Stretch
from nndsl.runtime.stream import Stream

SVG = "{http://www.w3.org/2000/svg}"
CLOCKS = """
cell ticking { v = (v@1 + 1) % (unit + 2); out = v == 0; role output }
cell noisy_walk { out = 0.9 * out@1 + normal(); role output }
network Clocks(size=3) "<b>&amp; $x$" { a: ticking[size]; walk: noisy_walk[2] }
"""
RUN = "run c.zoo"


def ticks(steps, size=3):
    """The unit `u` of `a` fires at every step `u + 2`, counted from 1."""
    return [(step, unit) for step in range(steps) for unit in range(size) if (step + 1) % (unit + 2) == 0]


def texts_in(svg):
    return {element.text for element in ElementTree.fromstring(svg).iter(f"{SVG}text")}


def points_of(svg, name):
    (group,) = (group for group in ElementTree.fromstring(svg).iter(f"{SVG}g") if group.get("id") == name)
    return np.array(group[0].get("d").replace("M", " ").replace("L", " ").replace("z", " ").split(), float).reshape(
        -1, 2
    )


def spanning(values):
    values = np.asarray(values, float)
    return (values - values.min(0)) / np.ptp(values, axis=0)


@pytest.fixture
def says(nndsl_says):
    Path("c.zoo").write_text(CLOCKS)
    return nndsl_says


@pytest.fixture
def in_blocks(monkeypatch):
    """From its call on, a block has this many steps. Gives the lengths of those that were run."""
    lengths = []
    run = Stream.run

    def counting(self, *arguments, **options):
        results = run(self, *arguments, **options)
        lengths.append(next(iter(results.values())).shape[1])
        return results

    def begin(steps):
        monkeypatch.setattr(roles, "ROWS_PER_SLICE", steps)
        monkeypatch.setattr(Stream, "run", counting)
        return lengths

    return begin


def test_a_raster_marks_each_spike_over_the_rate_and_names_stay_text(says, in_blocks):
    in_blocks(7)
    says(f"{RUN} --steps 60 --dt 0.5ms --read a --read a.v --units a.v=1: -o a.svg")
    svg = Path("a.svg").read_text()
    marks = points_of(svg, "spikes").reshape(-1, 2, 2).mean(1) * [1, -1]
    np.testing.assert_allclose(spanning(marks), spanning(ticks(60)), atol=1e-5)
    trace = points_of(svg, "trace-1") * [1, -1]
    np.testing.assert_allclose(spanning(trace), spanning([(t, (t + 1) % 4) for t in range(60)]), atol=1e-5)
    rate = f"mean {len(ticks(60)) / 3 / 0.03:.0f} Hz; bins of 0.5 ms"
    assert {"<b>&amp; $x$", "time (ms)", "30", "3 units; 65 spikes", rate, "2 of 3 units", "unit 2"} <= texts_in(svg)


@pytest.mark.parametrize("block", [3, 333, 4001])
def test_a_summary_does_not_depend_on_the_blocks(block):
    random = np.random.default_rng(0)
    values = {"spikes": 1.0 * (random.random((4001, 30)) < 0.3), "late": np.zeros((4001, 30))}
    values["late"][-9:] = random.normal(size=(9, 30))
    stretches = (Stretch(t, {name: x[t : t + block] for name, x in values.items()}) for t in range(0, 4001, block))
    spikes, late = Recording(list(values), {None: "2::2"}, skip=1).summaries(stretches, 4001, {})
    assert (spikes.is_spikes, spikes.marks, late.is_spikes, late.width) == (True, None, False, 5)
    binned = {name: x[1:].reshape(-1, 5, 30) for name, x in values.items()}
    assert (spikes.counts == binned["spikes"][..., 2::2].sum(1)).all()
    assert (spikes.total == binned["spikes"].sum((1, 2))).all()
    assert (late.highs == binned["late"][..., 2::2].max(1)).all() and (late.least == binned["late"].min((1, 2))).all()
    np.testing.assert_allclose(late.sums, binned["late"][..., 2::2].sum(1), atol=1e-12)


def test_too_many_spikes_are_counted_in_patches(says):
    Path("c.zoo").write_text("cell c { out = time % 2 + 0 * unit; role output }\nnetwork N { a: c[600] }")
    assert "too many to mark" in says(f"{RUN} --steps 40 -o a.svg").err
    assert "600 units; 12,000 spikes, counted in patches of 2 units and 1 step" in texts_in(Path("a.svg").read_text())


def test_python_draws_the_same_picture(says):
    says(f"{RUN} -D size=30 --steps 50 --skip 5 --units a=:20 --read a --read a.v --theme dark -o a.svg")
    values = nndsl.load("c.zoo", {"size": 30}).compile("reference")(steps=50, read=["a", "a.v"])
    svg = nndsl.plot(values, "a.png", title="<b>&amp; $x$", units={"a": range(20)}, skip=5, theme="dark")
    assert svg == Path("a.svg").read_text() and "mean and range of all units" in texts_in(svg)
    assert Path("a.png").read_bytes().startswith(b"\x89PNG")


def test_values_that_are_not_finite_are_gaps():
    values = np.linspace(-1, 1, 60).reshape(1, 6, 10)
    values[0, 2:4, :2] = np.nan, np.inf
    values[0, 5, :2] = 1e308, -1e308
    texts = texts_in(nndsl.plot({"many": values, "none": values[..., :2] * np.nan}))
    assert {"10 units; gaps are NaN or infinite", "2 units; gaps are NaN or infinite"} <= texts


def test_an_event_table_has_a_row_for_each_spike(says, in_blocks):
    in_blocks(1)  # the first block has no spike
    printed = says(f"{RUN} --steps 5 --read a --events").out
    assert printed.split() == ["step", "unit", *(str(number) for event in ticks(5) for number in event)]
    says(f"{RUN} --steps 9 --read a --events --skip 3 --units 0,2 --dt 0.1ms -o e.csv")
    expected = [[str(step), f"0.{step}", str(unit)] for step, unit in ticks(9) if step >= 3 and unit != 1]
    assert rows_of("e.csv") == [["step", "time", "unit"], *expected]


@pytest.mark.parametrize("suffix", ["npz", "parquet", "jsonl"])
def test_events_of_several_values_go_by_step_and_counts_repeat(says, in_blocks, suffix):
    in_blocks(1)
    says(f"{RUN} --steps 3 --read a --read a.v --units 1 --events -o e.{suffix}")
    if suffix == "parquet":
        columns = pytest.importorskip("pyarrow.parquet").read_table("e.parquet").to_pydict()
    elif suffix == "npz":
        columns = {name: array.tolist() for name, array in np.load("e.npz").items()}
    else:
        rows = list(map(json.loads, Path("e.jsonl").read_text().splitlines()))
        columns = {name: [row[name] for row in rows] for name in rows[0]}
    assert columns == {"step": [0, 1, 1, 2], "layer": ["a.v", "a.v", "a.v", "a"], "unit": [1, 1, 1, 1]}


def test_chosen_units_keep_their_numbers(says):
    printed = says(f"{RUN} --steps 4 --skip 2 --read a.v --units 2").out
    assert printed.split() == ["step", "a.v[2]", "2", "3", "3", "0"]


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_a_long_run_has_the_values_of_one_call(says, in_blocks, target):
    whole = nndsl.load("c.zoo").compile(target, threads=1)(steps=50)
    lengths = in_blocks(20)
    says(f"{RUN} --steps 50 --target {target} --threads 1 -o a.npz")
    assert lengths == [20, 20, 10]
    assert all(np.array_equal(np.load("a.npz")[name], array[0]) for name, array in whole.items())


@pytest.mark.parametrize("output", ["-o a.npz", "--events -o a.npz"])
def test_memory_does_not_grow_with_the_run(says, monkeypatch, output):
    Path("c.zoo").write_text("cell c { out = time % 2 + 0 * unit; role output }\nnetwork N { a: c[500] }")
    monkeypatch.setattr(roles, "ROWS_PER_SLICE", 20)
    peaks = []
    for steps in (40, 40, 1000):
        tracemalloc.start()
        says(f"{RUN} --steps {steps} {output}")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] - peaks[1] < Path("a.npz").stat().st_size / 4


@pytest.mark.parametrize("output", ["a.csv", "a.npz", "a.svg"])
def test_an_interrupted_run_leaves_the_old_file(says, in_blocks, monkeypatch, output):
    lengths = in_blocks(5)
    run = Stream.run

    def interrupted(*arguments, **options):
        if len(lengths) == 2:
            raise KeyboardInterrupt
        return run(*arguments, **options)

    monkeypatch.setattr(Stream, "run", interrupted)
    Path(output).write_text("old")
    before = set(Path().iterdir())
    says(f"{RUN} --steps 50 -o {output}", 130)
    assert Path(output).read_text() == "old" and set(Path().iterdir()) == before


@pytest.mark.parametrize("order", [1, -1])
def test_a_long_series_keeps_its_rows_and_scores(says, in_blocks, order):
    years = np.delete(np.arange(1950, 1992), [8, 9, 10, 11, 30])[::order]
    write_table("s.csv", year=years, level=np.sin(years))
    Path("f.zoo").write_text("network F { x: input -> h: recurrent[3] -> y: output(target=next(x, 3)); train ridge }")
    says(f"train f.zoo --data s.csv --gaps fill {TO_MODEL}")
    line = "run m.safetensors --input s.csv --keep year --json"
    whole = json.loads(says(line).out)
    lengths = in_blocks(2)
    parts = json.loads(says(line).out)
    assert lengths == [2] * 21 and parts["rows"] == whole["rows"] == len(years)
    for found, expected in zip(parts["outputs"], whole["outputs"], strict=True):
        assert found.pop("year") == expected.pop("year")
        assert found == pytest.approx(expected, rel=1e-12)
    for figure in ("rmse", "count", "baseline"):
        assert parts["scores"]["y"][figure] == pytest.approx(whole["scores"]["y"][figure], rel=1e-12)
    says("run m.safetensors --input s.csv --read x --read h -o a.svg")
    assert {"year", "1990", "level", "unit 2"} <= texts_in(Path("a.svg").read_text())


def test_sequences_are_numbered_and_the_first_is_drawn(says):
    Path("s.zoo").write_text("network S { x: input[2] -[identity]-> h: spiking[2](0) -[average]-> y: output[2] }")
    x = np.zeros((2, 5, 2))
    x[0, 1, 1] = x[0, 4, 0] = x[1, 4, 0] = 2
    np.savez("x.npz", x=x, lengths=[3, 5])
    line = "run s.zoo --untrained --input x.npz --read h"
    assert says(f"{line} --events").out.splitlines() == ["sequence\tstep\tunit", "0\t1\t1", "1\t4\t0"]
    assert "drew the first of 2 sequences" in says(f"{line} -o a.svg").err
    assert "2 units; 1 spike" in texts_in(Path("a.svg").read_text())
    assert "for units over time" in says(f"{line} --read y --events", 1).err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--read walk --events", "`walk` holds no spikes: its unit 0 is"),
        ("--events -o a.png", "makes a table"),
        ("--dt 0.1", "not the length of a step"),
        ("--dt 0ms", "not the length of a step"),
        ("--units 1-2", "chooses no units"),
        ("--units 1:1", "chooses no units"),
        ("--units 2", "`walk` has 2 units"),
        ("--units b=2", "`b`"),
        ("--skip 9", "nothing is left of 9 steps"),
        ("--theme night -o a.png", "theme"),
    ],
)
def test_a_bad_request_is_refused(says, options, message):
    assert message in says(f"{RUN} --steps 9 {options}", 1).err


@pytest.mark.parametrize(
    "values", [np.ones((1, 2, 3)), {"a": np.ones((2, 3))}, {"a": np.ones((1, 2, 3)), "b": np.ones((1, 3, 3))}]
)
def test_plot_refuses_other_arrays(values):
    with pytest.raises(nndsl.ZooError, match=r"dict of arrays|batch, time, units|numbers of steps"):
        nndsl.plot(values)


def test_weights_are_drawn_and_their_size_shortens_the_blocks(says, in_blocks, monkeypatch):
    Path("w.zoo").write_text(
        "synapse growing { w = w@1 + source + 0 * post }\n"
        "network W { x: noise[10] -[growing, init=0]-> y: output[20] -[delayed, random(0.1), init=0]-> y }"
    )
    lengths = in_blocks(100)
    monkeypatch.setattr(roles, "VALUES_PER_SLICE", 4 * (10 + 20 + 10 * 20))
    says("run w.zoo --untrained --steps 10 --read x->y.w --units 1,12 -o w.svg")
    svg = Path("w.svg").read_text()
    assert lengths == [4, 4, 2] and {"x->y.w", "2 of 200 values", "[0, 1]", "[1, 2]"} <= texts_in(svg)
    slow, fast = (np.diff(points_of(svg, f"trace-{place}")[:, 1]) for place in range(2))
    np.testing.assert_allclose(fast, 2 * slow, rtol=1e-4)
