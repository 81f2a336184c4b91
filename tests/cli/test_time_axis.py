"""A series has one time axis, whose order, repeats and gaps are checked with or without `--by`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cli.printed import TO_MODEL, rows_of, write_table

import nndsl
from nndsl.data.tables.schema import Schema

TRAIN = f"train forecaster -D width=3 --data t.csv --epochs 1 {TO_MODEL}"
RUN = "run m.safetensors --input t.csv"
LEVELS = np.sin(np.arange(48.0)).round(3)
MONTHS = pd.date_range("2016-08-01", periods=48, freq="MS")
DAYS = pd.date_range("2024-01-01", periods=48)
AXES = {
    "months": {"Month": MONTHS.strftime("%b %Y")},
    "days first": {"when": DAYS.strftime("%d/%m/%Y")},
    "past midnight": {"at": pd.date_range("2024-01-01 23:30", periods=48, freq="min").strftime("%H:%M")},
    "office hours": {"at": np.array([f"{9 + n % 8}:00" for n in range(48)])},
    "unix": {"t": 1_700_000_000 + 3600 * np.arange(48)},
    "unnamed unix": {"opened": 1_700_000_000_000 + 60_000 * np.arange(48)},
    "unnamed unix of working days": {"created": pd.bdate_range("2024", periods=48, unit="s").asi8},
    "year and month": {"year": MONTHS.year, "month": MONTHS.month},
}


def model():
    return nndsl.load_model("m.safetensors", "reference")


def columns():
    return [column.name for column in Schema.of(model().preparation).columns]


@pytest.mark.parametrize("axis", AXES)
def test_newest_first_gives_the_result_of_the_sorted_file(nndsl_says, axis):
    said = []
    for order in (1, -1):
        write_table("t.csv", **{name: cells[::order] for name, cells in AXES[axis].items()}, level=LEVELS[::order])
        nndsl_says(TRAIN)
        assert columns() == ["level"]
        said.append((nndsl_says(RUN).out.splitlines()[1:][::order], nndsl_says(f"{RUN} --generate 3").out))
    assert said[0] == said[1]


def test_rows_in_no_order_are_sorted_only_if_their_dates_are_sure(nndsl_says):
    write_table("t.csv", day=DAYS.strftime("%Y-%m-%d"), level=LEVELS)
    nndsl_says(TRAIN)
    future = nndsl_says(f"{RUN} --generate 3").out
    order = np.random.default_rng(0).permutation(48)
    write_table("t.csv", day=DAYS.strftime("%Y-%m-%d")[order], level=LEVELS[order])
    assert nndsl_says(f"{RUN} --generate 3").out == future
    write_table("t.csv", day=["02/03/2024", "01/02/2024", "04/04/2024"], level=LEVELS[:3])
    assert "not in the order of `day`" in nndsl_says(RUN, 1).err


@pytest.mark.parametrize(
    "times",
    [
        [f"{1950 + n}/{51 + n}" for n in range(48)],
        [f"Week {n}" for n in range(48)],
        [f"{month.year}年{month.month}月" for month in MONTHS],
        [f"{day.year}年{day.month}月{day.day}日" for day in DAYS],
        list(DAYS.strftime("%d/%b/%Y:00:00:00 +0000")),
        list(DAYS.strftime("%Y-%m-%d_00-00")),
        list(DAYS.strftime("%d/%m")),
        [f"{n % 4 + 1}Q{80 + n // 4}" for n in range(48)],
        list(MONTHS.strftime("%Y.%m")),
        42_583 + np.arange(48),
        1_500_000_000 + np.arange(48) ** 3,
    ],
)
def test_times_of_an_unknown_form_that_run_backwards_are_refused(nndsl_says, times):
    write_table("t.csv", when=times, level=LEVELS)
    nndsl_says(TRAIN)
    write_table("t.csv", when=times[::-1], level=LEVELS)
    assert "`when` looks like a time, and runs backwards" in nndsl_says(TRAIN, 1).err
    nndsl_says(f"{TRAIN} --kind when=identifier")


def test_a_slip_in_a_shop_s_name_makes_no_sequence_on_a_guess(nndsl_says):
    write_table("t.csv", shop=["north"] + ["North"] * 23 + ["South"] * 24, level=LEVELS)
    assert "`North` may or may not be the same as `north`" in nndsl_says(f"{TRAIN} --by shop", 1).err
    assert "on 2 sequences" in nndsl_says(f"{TRAIN} --by shop --case ignore").out
    assert "on 3 sequences" in nndsl_says(f"{TRAIN} --by shop --case keep").out


def test_two_shops_on_each_date_need_by(nndsl_says):
    write_table("t.csv", date=DAYS[:24].repeat(2).strftime("%Y-%m-%d"), shop=["a", "b"] * 24, level=LEVELS)
    assert "`--by shop`" in nndsl_says(TRAIN, 1).err
    assert "on 2 sequences" in nndsl_says(f"{TRAIN} --by shop").out
    Path("t.csv").write_text(Path("t.csv").read_text() + "2024-01-24,b,0\n")
    assert "rows 49 and 50: both have the time `2024-01-24`" in nndsl_says(RUN, 1).err


def test_sequences_of_two_lengths_get_a_forecast_for_each_row_and_a_future_each(nndsl_says):
    shops = list("abaababaa")
    days = [f"2024-01-0{day}" for day in (1, 1, 2, 3, 2, 4, 3, 5, 6)]
    write_table("t.csv", date=days, shop=shops, level=LEVELS[:9])
    nndsl_says(f"{TRAIN} --by shop")
    nndsl_says(f"{RUN} -o out.csv")
    nndsl_says(f"{RUN} --generate 2 --keep date -o future.csv")
    found = pd.read_csv("out.csv")
    future = pd.read_csv("future.csv")
    assert found["shop"].tolist() == shops
    assert future["date"].tolist() == [f"2024-01-0{day}" for day in (7, 8, 4, 5)]
    for shop in "ab":
        alone = LEVELS[:9][found["shop"] == shop].reshape(1, -1, 1)
        np.testing.assert_allclose(found["next(level)"][found["shop"] == shop], model()(alone).ravel())
        np.testing.assert_allclose(future["level"][future["shop"] == shop], model().generate(alone, 2).ravel())


def test_a_year_with_a_missing_cell_is_still_the_time_axis(nndsl_says):
    write_table("t.csv", YEAR=["" if n == 20 else 1900 + n for n in range(48)], level=LEVELS)
    nndsl_says(TRAIN)
    assert columns() == ["level"]


def test_a_skipped_step_is_a_missing_value(nndsl_says):
    days = DAYS.strftime("%Y-%m-%d")
    write_table("t.csv", day=days, level=["" if n == 20 else level for n, level in enumerate(LEVELS)])
    nndsl_says(TRAIN)
    nndsl_says(f"{RUN} -o empty.csv")
    write_table("t.csv", day=days.delete(20), level=np.delete(LEVELS, 20))
    assert "skips 1 step, first at row 22" in nndsl_says(f"{RUN} -o skipped.csv").err
    wanted = rows_of("empty.csv")
    del wanted[21]
    assert rows_of("skipped.csv") == wanted
    nndsl_says(f"{RUN} --gaps ignore -o out.npy")
    np.testing.assert_allclose(np.load("out.npy"), model()(np.delete(LEVELS, 20).reshape(1, -1, 1))[0])


def test_weekends_are_no_gaps_among_working_days(nndsl_says):
    write_table("t.csv", day=pd.bdate_range("2024-01-01", periods=48).strftime("%Y-%m-%d"), level=LEVELS)
    assert "missing" not in nndsl_says(TRAIN).err


@pytest.mark.parametrize("times", [DAYS.strftime("%d%m%Y"), MONTHS.strftime("%m.%Y"), MONTHS.strftime("%m%Y")])
def test_dates_whose_fields_run_together_are_not_sorted_as_numbers(nndsl_says, times):
    write_table("t.csv", date=times, level=LEVELS)
    assert "not in the order of `date`" in nndsl_says(TRAIN, 1).err


@pytest.mark.parametrize("times", [DAYS[:24].strftime("%Y年%m月%d日"), 1_700_000_000 + 86_400 * np.arange(24)])
def test_two_shops_need_by_whatever_form_their_times_have(nndsl_says, times):
    write_table("t.csv", sold=np.repeat(times, 2), shop=["a", "b"] * 24, level=LEVELS)
    assert "`--by shop`" in nndsl_says(TRAIN, 1).err


def test_two_columns_may_name_a_sequence(nndsl_says):
    days = DAYS[:12].repeat(4).strftime("%Y-%m-%d")
    write_table("t.csv", date=days, shop=list("aabb") * 12, item=list("pq") * 24, level=LEVELS)
    assert "add `item` to `--by`" in nndsl_says(f"{TRAIN} --by shop", 1).err
    assert "on 4 sequences" in nndsl_says(f"{TRAIN} --by shop,item").out
    nndsl_says(f"{RUN} -o out.csv")
    found = pd.read_csv("out.csv").query("shop == 'b' and item == 'p'")
    np.testing.assert_allclose(found["next(level)"], model()(LEVELS[2::4].reshape(1, -1, 1)).ravel())
    assert nndsl_says(f"{RUN} --generate 1").out.splitlines()[4].startswith("b\tq\t")


def test_nat_is_a_missing_date(nndsl_says):
    write_table("t.csv", day=["NaT" if n == 20 else day.date() for n, day in enumerate(DAYS)], level=LEVELS)
    nndsl_says(TRAIN)
    assert Schema.of(model().preparation).time == ["day"]
