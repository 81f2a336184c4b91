"""A value keeps its meaning, and `nndsl run`, a model's call and its export answer alike."""

from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from cli.printed import TO_MODEL, write_table
from quick import QUICK

import nndsl

STAMPS = 1.7e12 + 7.0 * np.arange(40)
X = np.arange(40) / 8


def loaded():
    return nndsl.load_model("m.safetensors", "reference")


def exported(nndsl_says, x, options=""):
    onnxruntime = pytest.importorskip("onnxruntime")
    nndsl_says(f"export m.safetensors -o m.onnx {options}")
    session = onnxruntime.InferenceSession("m.onnx")
    feed = dict(zip((edge.name for edge in session.get_inputs()), x, strict=True))
    return session.run(None, feed)[0]


@pytest.mark.parametrize("target", ["reference", "cpu"])
def test_a_large_target_is_written_with_the_digits_that_were_computed(nndsl_says, target):
    write_table("t.csv", x=X, due=STAMPS)
    Path("a.zoo").write_text("network A { x: input -> y: output; train ridge(alpha=1e-6) }")
    nndsl_says(f"train a.zoo --data t.csv --predict due --target {target} {TO_MODEL}")
    readers = {"csv": pd.read_csv, "xlsx": pd.read_excel, "parquet": pd.read_parquet}
    readers["jsonl"] = lambda name: pd.read_json(name, lines=True, precise_float=True)
    for kind, read in readers.items():
        nndsl_says(f"run m.safetensors --input t.csv --target {target} -o out.{kind}")
        np.testing.assert_allclose(read(f"out.{kind}")["due"], STAMPS, rtol=0, atol=0.01)
    piped = nndsl_says(f"run m.safetensors --input t.csv --target {target}").out.split()[1:]
    np.testing.assert_allclose(np.array(piped, float), STAMPS, rtol=0, atol=0.01)
    np.testing.assert_allclose(exported(nndsl_says, [X[:, None].astype("f4")])[:, 0], STAMPS, rtol=0, atol=0.01)


def test_a_large_input_is_scaled_before_an_export_rounds_it(nndsl_says):
    write_table("t.csv", sent=STAMPS, y=["early"] * 20 + ["late"] * 20)
    nndsl_says(f"train '{QUICK}' --data t.csv --predict y {TO_MODEL}")
    found = exported(nndsl_says, [STAMPS[:, None]])
    np.testing.assert_allclose(found, loaded()(STAMPS[:, None]), atol=1e-5)
    assert found.argmax(1).tolist() == [0] * 20 + [1] * 20


def test_a_large_series_exports_with_its_trend_and_lengths(nndsl_says):
    write_table("t.csv", level=(levels := STAMPS + 9 * np.sin(8 * X)))
    nndsl_says(f"train forecaster --data t.csv --epochs 1 {TO_MODEL}")
    x = levels.reshape(2, 20, 1)
    lengths = np.array([20, 9])
    np.testing.assert_allclose(exported(nndsl_says, [x, lengths], "--lengths"), loaded()(x, lengths), rtol=0, atol=0.01)


def write_sheet(results):
    """XlsxWriter saves 0 as the result of each formula, unless it is given one."""
    with pytest.importorskip("xlsxwriter").Workbook("t.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["x", "double", "y"])
        for row, result in enumerate(results, 1):
            sheet.write_row(row, 0, [row / 2, None, "ab"[row % 2]])
            sheet.write_formula(row, 1, f"=2*A{row + 1}", None, result)


def test_formulas_that_were_never_computed_are_refused(nndsl_says):
    train = f"train feed_forward --data t.xlsx --predict y --epochs 1 {TO_MODEL}"
    write_sheet([0] * 6)
    assert "row 2, column B: its formula has not been computed" in nndsl_says(train, 1).err
    openpyxl.load_workbook("t.xlsx").save("t.xlsx")  # which saves no results at all
    assert "row 2, column B: its formula has not been computed" in nndsl_says(train, 1).err
    write_sheet(range(6))
    nndsl_says(train)
    assert loaded().preparation.scaling["x"].centre[1] == 2.5


@pytest.mark.parametrize("column", ["species", "body_mass_g"])
def test_fit_prepares_a_raw_frame_as_the_command_does_its_file(nndsl_says, column):
    nndsl_says(f"train feed_forward --data penguins.csv --predict {column} --epochs 3 --holdout 0.2 {TO_MODEL}")
    nndsl_says("run m.safetensors --input penguins.csv -o out.npy")
    frame = pd.read_csv("penguins.csv")
    model = nndsl.load("feed_forward").compile("reference")
    model.fit(frame, column, epochs=3, holdout=0.2)
    for each in (model, loaded()):
        np.testing.assert_allclose(each(frame[frame.columns[::-1]]), np.load("out.npy"), atol=1e-9)


def test_fit_takes_targets_beside_a_frame_and_the_options_of_the_command(nndsl_says):
    frame = pd.DataFrame({"grade": [1, 2, 3] * 10, "home": ["NA", "EU", None] * 10})
    model = nndsl.load(QUICK).compile("reference")
    model.fit(frame, pd.Series(["007", "7", "007"] * 10), kinds={"grade": "category"}, epochs=60)
    assert [column["categories"] for column in model.preparation.columns["columns"]] == [["1", "2", "3"], ["EU", "NA"]]
    assert np.array(model.preparation.classes["y"])[model(frame[:3]).argmax(1)].tolist() == ["007", "7", "007"]


def test_a_frame_over_time_is_ordered_and_filled_as_its_file_is(nndsl_says):
    frame = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=40), "level": np.sin(8 * X)})[::-1]
    frame.loc[7, "level"] = np.nan
    frame.to_csv("t.csv", index=False)
    nndsl_says(f"train forecaster --data t.csv --epochs 2 {TO_MODEL}")
    nndsl_says("run m.safetensors --input t.csv -o out.npy")
    model = nndsl.load("forecaster").compile("reference")
    model.fit(frame, epochs=2)
    np.testing.assert_allclose(model(frame), np.load("out.npy"), atol=1e-9)


@pytest.mark.parametrize(
    "index",
    [
        pd.date_range("2024", periods=40),
        pd.period_range("2024-01", periods=40, freq="M"),
        pd.to_timedelta(np.arange(40), "h"),
        pd.Index(1900 + np.arange(40), name="year"),
        pd.date_range("2024", periods=40, name="date").strftime("%Y-%m-%d"),
    ],
)
def test_an_index_of_dates_is_the_time_axis(index):
    frame = pd.DataFrame({"level": np.sin(8 * X)}, index)
    forwards, backwards = (nndsl.load("forecaster").compile("reference") for _ in range(2))
    forwards.fit(frame.reset_index(drop=True), epochs=1)
    backwards.fit(frame[::-1], epochs=1)
    wanted = forwards(frame.to_numpy()[None])[0]
    np.testing.assert_array_equal(backwards(frame), wanted)
    np.testing.assert_array_equal(forwards(frame[::-1]), wanted[::-1])


def test_a_frame_with_numbered_columns_is_answered_as_it_was_fitted():
    frame = pd.DataFrame({0: ["p", "q"] * 20, 1: pd.to_timedelta(np.sin(X), "h"), 2: [1.5, -999.0] * 20})
    model = nndsl.load("feed_forward").compile("reference")
    model.fit(frame, frame[[0]], missing=[-999], epochs=1)
    np.testing.assert_array_equal(model(frame[1:2]), model([[0, 1, frame[1][1].total_seconds() / 86400, 1.5]]))


@pytest.mark.parametrize("option", [{"case": "Keep"}, {"gaps": "skip"}, {"missing": "NA"}, {"kinds": ["x"]}])
def test_fit_checks_the_options_for_a_table(option):
    with pytest.raises(nndsl.ZooError, match=f"`{min(option)}`"):
        nndsl.load("forecaster").compile("reference").fit(pd.DataFrame({"x": X}), **option)


def shops():
    days = pd.date_range("2024-01-01", periods=20).repeat(2)
    return pd.DataFrame({"day": days, "shop": ["a", "b"] * 20, "level": np.sin(8 * X), "spare": X**2})[:-5][::-1]


def test_a_frame_of_several_sequences_is_fitted_and_answered_as_its_file_is(nndsl_says):
    frame = shops()
    frame.to_csv("t.csv", index=False)
    nndsl_says(f"train forecaster --data t.csv --by shop --ignore spare --epochs 2 {TO_MODEL}")
    nndsl_says("run m.safetensors --input t.csv -o out.npy")
    model = nndsl.load("forecaster").compile("reference")
    model.fit(frame.set_index(["day", "shop"]), by="shop", ignore=["spare"], epochs=2)
    np.testing.assert_allclose(model(frame), np.load("out.npy"), atol=1e-9)
    is_a = frame["shop"] == "a"
    np.testing.assert_allclose(model(frame)[is_a][::-1], model(frame[is_a][["level"]].to_numpy()[None, ::-1])[0])


@pytest.mark.parametrize(
    ("spec", "y", "options", "words"),
    [
        ("forecaster", None, {}, ["`by='shop'`", "`kinds={'day': 'identifier'}`"]),
        ("forecaster", "level", {}, ["leave out `y`", "`columns=['level']`"]),
        ("feed_forward", "level", {"window": 3}, ["`window` cuts"]),
        ("feed_forward", ["EMEA", "NA", "APAC", "NA", "EMEA"] * 7, {}, ["`missing=['NA']`", "`missing=[]`"]),
    ],
)
def test_errors_about_a_frame_name_keywords_and_no_flags(spec, y, options, words):
    with pytest.raises(nndsl.ZooError) as caught:
        nndsl.load(spec).compile("reference").fit(shops(), y, **options)
    assert all(word in str(caught.value) for word in words) and "--" not in str(caught.value)


@pytest.mark.parametrize("name", ["t.xlsx", "t.parquet"])
def test_a_duration_means_the_same_in_a_frame_and_in_its_file(nndsl_says, name):
    frame = pd.DataFrame({"wait": pd.to_timedelta([None, *range(39)], "h"), "y": ["p", "q"] * 20})
    model = nndsl.load("feed_forward").compile("reference")
    model.fit(frame, "y", epochs=1)
    model.save("m.safetensors")
    (frame.to_excel if name == "t.xlsx" else frame.to_parquet)(name, index=False)
    nndsl_says(f"run m.safetensors --input {name} -o out.npy")
    np.testing.assert_allclose(np.load("out.npy"), model(frame), atol=1e-9)


@pytest.mark.parametrize(("labels", "classes"), [([1, 2], ["0", "1", "2"]), ([2019, 2020], ["2019", "2020"])])
def test_only_small_labels_beside_a_frame_are_the_places_of_classes(labels, classes):
    model = nndsl.load("feed_forward").compile("reference")
    model.fit(pd.DataFrame({"x": X}), pd.Series(labels * 20), epochs=1)
    assert model.preparation.classes == {"y": classes}


def test_targets_beside_a_frame_must_name_an_output():
    with pytest.raises(nndsl.ZooError, match="unknown output `z`"):
        nndsl.load("feed_forward").compile("reference").fit(pd.DataFrame({"x": X}), {"z": X})
