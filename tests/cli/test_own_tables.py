"""Tables with ids and rare classes, and the slips of a first try."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cli.printed import TO_MODEL, number_in, rows_of, write_table

TRAIN = f"train feed_forward --data t.csv --predict churn --holdout 0.5 --epochs 1 {TO_MODEL}"
RUN = "run m.safetensors --input t.csv"


def write_customers(one_in):
    rows = np.arange(200)
    churn = np.where(rows % one_in, "no", "yes")
    write_table("t.csv", id=[f"{row:05}" for row in rows], calls=rows * 7 % 11, churn=churn)


def test_a_score_is_set_beside_that_of_a_class_with_most_of_the_rows(nndsl_says):
    write_customers(one_in=10)
    said = nndsl_says(TRAIN)
    rare = number_in(r"gets \d+ of # right", said.err)
    assert 5 <= rare <= 15
    assert number_in("always answering `no` would score #%", said.err) == 100 - rare
    assert "`--class-weight balanced`" in said.err
    weighed = nndsl_says(f"{TRAIN} --class-weight balanced").err
    assert "always answering" in weighed
    assert "--class-weight" not in weighed
    write_customers(one_in=2)
    assert "always answering" not in nndsl_says(TRAIN).err


def test_kept_columns_stand_before_the_results_as_they_were_written(nndsl_says):
    write_customers(one_in=2)
    nndsl_says(TRAIN)
    nndsl_says(f"{RUN} -o plain.csv")
    nndsl_says(f"{RUN} --keep ID,calls -o kept.csv")
    both = zip(rows_of("t.csv"), rows_of("plain.csv"), strict=True)
    assert rows_of("kept.csv") == [given[:2] + found for given, found in both]
    assert "did you mean `calls`" in nndsl_says(f"{RUN} --keep call", 1).err
    assert "out.npy is no table" in nndsl_says(f"{RUN} --keep id -o out.npy", 1).err
    assert "columns of --input" in nndsl_says("run m.safetensors --keep id --generate 2", 2).err


def test_a_sequence_keeps_the_cells_of_its_last_row(nndsl_says):
    write_table("t.csv", who=list("aaabbccc"), day=list("stuvwxyz"), level=range(8), churn=list("nnnyynnn"))
    nndsl_says(f"train lstm --data t.csv --by who --columns level --predict churn --epochs 1 {TO_MODEL}")
    nndsl_says(f"{RUN} --keep who,day -o kept.csv")
    assert [row[:2] for row in rows_of("kept.csv")] == [["who", "day"], ["a", "u"], ["b", "w"], ["c", "z"]]


@pytest.mark.parametrize("slip", ["t.csv", "--data t.csv"])
def test_a_file_given_to_run_in_another_way_is_met_with_the_option(nndsl_says, slip):
    assert "give the file to run on with --input FILE" in nndsl_says(f"run m.safetensors {slip}", 2).err


def test_a_forecaster_says_how_to_choose_its_column_and_to_go_on(nndsl_says):
    Path("a.zoo").write_text("network A { x: input -> h: gru[2] -> y: output(target=next(x)) }")
    write_table("t.csv", year=range(1900, 1940), sales=np.sin(np.arange(40)))
    train = f"train a.zoo --data t.csv --epochs 1 {TO_MODEL}"
    assert "`--columns sales`" in nndsl_says(f"{train} --predict sales", 1).err
    nndsl_says(f"{train} --columns sales")
    assert nndsl_says("run m.safetensors --generate 3", 1).err.endswith("the series so far with `--input FILE`\n")
    assert nndsl_says(f"{RUN} --keep year").out.splitlines()[-1].startswith("1939\t")


def test_a_forecast_continues_a_column_that_rises_evenly(nndsl_says):
    forms = {"MS": "%Y-%m", "ME": "%Y-%m-%d", "QS": "%Y-%m-%d", "W": "%Y-%m-%d", "5h": "%Y-%m-%d %H:%M", "YS": "%Y"}
    even = {f"by {pace}": pd.date_range("2020", periods=60, freq=pace).strftime(form) for pace, form in forms.items()}
    uneven = {"weekday": pd.bdate_range("2020", periods=20).strftime("%Y-%m-%d"), "packed": range(20200101, 20200121)}
    write_table("t.csv", **{name: times[:20] for name, times in even.items()}, **uneven, sales=np.sin(np.arange(20)))
    nndsl_says(f"train forecaster --data t.csv --columns sales --epochs 1 {TO_MODEL}")
    nndsl_says(f"{RUN} --generate 40 --keep '{','.join(even)}' -o out.csv")
    *kept, _ = map(list, zip(*rows_of("out.csv"), strict=True))
    assert kept == [[name, *times[20:]] for name, times in even.items()]
    pd.DataFrame({"day": pd.date_range("2020", periods=20), "sales": 0.5}).to_parquet("t.parquet")
    assert "\n2020-01-21" in nndsl_says("run m.safetensors --input t.parquet --generate 1 --keep day").out
    for name in uneven:
        assert f"how the column `{name}` of t.csv goes on" in nndsl_says(f"{RUN} --generate 2 --keep {name}", 1).err
