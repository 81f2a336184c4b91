"""A table means the same however it was saved, or is refused with the place and the cause."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import nndsl
from nndsl import ZooError
from nndsl.data.dataset import DataOptions, Dataset, LoadContext
from nndsl.data.loading import load
from nndsl.data.preprocessing import encode, fit_columns, input_columns
from nndsl.data.readers.tables import read_table
from nndsl.data.tables.names import distinct_names
from nndsl.data.tables.schema import Column, Schema
from nndsl.runtime.inputs.preparation import Preparation

ROWS = nndsl.parse("network N { x: input -> y: output }").compile("reference").spec.graph
STEPS = nndsl.parse("network N { x: input -> h: gru[2] -> y: output(target=next(x)) }").compile("reference").spec.graph
CLEAN = "body_mass,depth,kind\n3750,18.5,ant\n3800,-1.25,bee\n3250,NA,ant\n"
COLUMNS = [Column("body_mass", 0), Column("depth", 7), Column("kind", categories=["ant", "bee"])]
VALUES = [[3750, 18.5, 1, 0], [3800, -1.25, 0, 1], [3250, 7, 1, 0]]


@pytest.fixture
def notes():
    return []


@pytest.fixture
def file_of(tmp_path):
    def write(text: str) -> Path:
        (tmp_path / "t.csv").write_bytes(text.encode())
        return tmp_path / "t.csv"

    return write


@pytest.fixture
def table_of(file_of, notes):
    return lambda text: read_table(file_of(text), notes.append)


@pytest.fixture
def dataset_of(file_of, notes):
    def read(text, graph=ROWS, **options):
        return load(file_of(text), LoadContext.of(graph, DataOptions(**options), None, notes.append, True))

    return read


@pytest.fixture
def inputs_in(dataset_of, notes):
    return lambda text, graph=ROWS: input_columns(graph, dataset_of(text, graph), DataOptions(), notes.append)


def encoded(table, columns, carries, note):
    return encode(Dataset(table.path, table, carries), columns, carries, note)[0]


def lines(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)])


SAVED = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": CLEAN.replace("18.5", '"18,5"').replace("-1.25", '"-1,25"'),
    "spaces for commas": CLEAN.replace(",", "   "),
    "spaces": CLEAN.replace(",", " , "),
    "capitals": CLEAN.upper(),
    "header in words": CLEAN.replace("body_mass", "Body Mass"),
    "empty rows": CLEAN.replace("bee\n", "bee\n\n   \n,,\n") + "\n\n",
    "title": "Field notes\n\n" + CLEAN,
    "padded title": "Field notes,,\n,,\n" + CLEAN,
    "separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "dashes for units": CLEAN.replace("kind\n", "kind\n-,-,\n"),
    "total": CLEAN + "Total,17.25,\n",
    "footnote": CLEAN + "Source: our own,,\n",
    "separator at each end": CLEAN.replace("\n", ",\n"),
    "other order": "kind,extra,depth,body_mass\nant,x,18.5,3750\nbee,y,-1.25,3800\nant,z,,3250",
}


@pytest.mark.parametrize("way", SAVED)
def test_saved_any_way_it_reads_the_same(table_of, notes, way):
    assert encoded(table_of(SAVED[way]), COLUMNS, False, notes.append).tolist() == VALUES
    assert "filled 1 missing cell: 1 in `depth` with 7" in notes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("a,b\n", "a header, but no rows"),
        ("a,b\n1,2\n3\n5,6\n", "row 3: `3` has 1 cell, and most rows have 2"),
        ("a b\n1 2.5 3\n2 3.5 4\n3 1.5 5\n", "row 1: `a, b` has 2 cells, and most rows have 3"),
        ("a,b\n1,2\n3,4,5\n5,6\n", "row 3: .* has 3 cells"),
        ('a,b\n1,2\n"3,4\n5,6\n', "row 3: a quote is not closed"),
        ("a,b\n1,2\na,b\n5,6\n", "row 3: the header is repeated"),
        ("a\n1,5\n2,5\n3,5\n", "row 1 has too few cells"),
        ("a,A\n1,2\n", "2 columns called `a`"),
        ("1,2\n3,4\n", "no column `a`\nhint: it has no header"),
        ("a,b\n1,2\n\nfour,3\n5,6\n", "row 4, column `a`: `four` is not a number"),
        ("a,b\n1,2\ninf,3\n", "row 3, column `a`: `inf` is not a number"),
        ("a,b\n1,2\n1e999,3\n", "`1e999` is not a number"),
        ("a,b\n$1,2\n$2,3\n", r"`\$1` is not a number"),
        ('a,b\n"3,750",2\n950,3\n', "`3,750` may have a decimal mark or a thousands mark"),
        ("a;b\n3.750;2,5\n950;3,5\n", "`3.750` may have a decimal mark or a thousands mark"),
        ("a;b\n3.750;2\n950;3\n", "`3.750` may have a decimal mark or a thousands mark"),
        ("a,b\n1\0,2\n", "line 2 has a NUL"),
        ("a;b\n1.5;2\n2.5;2\n3,5;2\n", "row 4, column `a`: `3,5` is among numbers that have a decimal point"),
    ],
)
def test_doubt_is_refused_with_its_place(table_of, notes, text, message):
    with pytest.raises(ZooError, match=message):
        table_of(text).numbers("a")


@pytest.mark.parametrize(("header", "name"), [(" a b", "{}"), ('"a" "b"', '"{}"')])
def test_row_names_need_no_header(table_of, header, name):
    table = table_of("\n".join([header, *(f"{name.format(n)} {n / 2} x" for n in range(30))]))
    assert table.names == ["unnamed 1", "a", "b"]
    assert table.numbers("a").tolist() == [n / 2 for n in range(30)]


def test_a_decimal_comma_elsewhere_settles_three_digits(table_of):
    assert table_of("a;b\n3,750;2,5\n").numbers("a").tolist() == [3.75]


@pytest.mark.parametrize(
    ("text", "names", "rows"),
    [
        ("1.5,2,ant\n2.5,3,ant\n", ["1", "2", "3"], 2),
        ("0,1,2\n5,6,7\n", ["0", "1", "2"], 1),
        (",a\n0,5\n1,6\n", ["unnamed 1", "a"], 2),
        ("land,2019,2020\nChad,1,2\n", ["land", "2019", "2020"], 1),
        ("id,400.5,401,401.5\nA,1,2,3\n", ["id", "400.5", "401", "401.5"], 1),
        ("Ann,0.5,-1.5,2\nBob,1,2,3\n", ["1", "2", "3", "4"], 2),
        ('a\n1\n""\n3\n', ["a"], 3),
        ("a\n1\n\n\n3\n\n", ["a"], 4),
        ("Sunspots\nby year\n\na\n1\n3\n", ["a"], 2),
        ("a\r\r\n1\r\r\n3\r\r\n", ["a"], 2),
    ],
)
def test_the_header_is_told_from_the_data(table_of, notes, text, names, rows):
    table = table_of(text)
    assert (table.names, len(table)) == (names, rows)
    assert any("header" in note.partition("t.csv")[2] for note in notes) == names[-1][0].isdigit()


@pytest.mark.parametrize(
    "text",
    [
        "cat\ndog\ndog\n",
        "animal\ncat\ndog\ndog\n",
        "Label\r\ncat\r\ndog\r\ndog",
        "animal\ncat\n\ndog\n \ndog",
        "Pets\n\nanimal\ncat\ndog\ndog",
    ],
)
def test_labels_may_have_a_header_or_none(dataset_of, tmp_path, text):
    (tmp_path / "labels.txt").write_bytes(text.encode())
    assert dataset_of("a\n1\n2\n3\n", labels=tmp_path / "labels.txt").targets["y"].tolist() == ["cat", "dog", "dog"]


def test_an_encoding_is_fitted_on_the_given_rows(dataset_of, notes):
    dataset = dataset_of("a,b\n1,x\n3,y\n100,z\nNA,\n")
    table = dataset.table
    columns = fit_columns(ROWS, dataset, table.names, np.array([0, 1]), notes.append)
    assert encoded(table, columns, False, notes.append).tolist() == [[1, 1, 0], [3, 0, 1], [100, 0, 0], [2, 0, 0]]
    assert "the column `b` has 1 cell not seen in training (`z`): no category" in notes


def test_a_series_fills_from_its_past(table_of, notes):
    table = table_of("a,b\nNA,0\n4,0\nNA,0\nNA,0\n9,0\n")
    assert encoded(table, [Column("a", 5)], True, notes.append).ravel().tolist() == [5, 4, 4, 4, 9]


def test_spellings_of_a_category_are_one_and_numbers_sort_by_value(notes):
    labels = ["10", "2", "2", "2.0", "Café", "Café", " cafe\u0301", "Café.", "A+", "A-"]
    assert distinct_names(Counter(labels), "words", "", notes.append) == ["2", "10", "A+", "A-", "Café"]
    assert len(notes) == 2


def test_columns_that_name_or_date_a_row_are_left_out_and_said(inputs_in, notes):
    rows = [(i + 1, 7 * i * i, f"name {i}", f"2024-01-{i + 1:02}", "", 20 + i * 5 % 23, i % 3) for i in range(30)]
    assert inputs_in(lines("n,CustomerID,name,day,blank,mass index,group_id", rows)) == ["mass index", "group_id"]
    reasons = [note.split("which ")[1] for note in notes]
    assert reasons == [*["holds identifiers"] * 3, "holds dates or times", "is empty"]


def test_a_clock_is_left_out_of_a_series_unless_it_is_all_there_is(inputs_in):
    text = lines("year,level", [(1700 + i, i * i % 7) for i in range(30)])
    assert inputs_in(text, STEPS) == ["level"]
    assert inputs_in(text) == ["year", "level"]
    assert inputs_in("a,b\n0.5,1\n", STEPS) == ["a", "b"]
    assert inputs_in(lines("n", [[i] for i in range(30)]), STEPS) == ["n"]


def test_infinity_turns_no_numbers_into_categories(dataset_of, notes):
    with pytest.raises(ZooError, match="row 3, column `a`: `inf` is not a number"):
        fit_columns(ROWS, dataset_of("a,b\n" + "1,0\ninf,0\n3,0\n" * 9), ["a"], np.arange(27), notes.append)


def test_measurements_with_a_unit_are_no_categories(dataset_of, notes):
    dataset = dataset_of(lines("mass,b", [(f"{i % 25} kg", 1) for i in range(100)]))
    with pytest.raises(ZooError, match=r"row 2, column `mass`: `0 kg` is not a number\n.*no unit"):
        fit_columns(ROWS, dataset, ["mass"], np.arange(100), notes.append)


@pytest.mark.parametrize(
    ("name", "dates"),
    [
        ("day", ["2024-01-01", "2024-01-02", "2024-01-03"]),
        ("day", ["2024-1-9 9:00", "2024-1-9 10:00", "2024-1-10 8:00"]),
        ("day", ["20231231", "20240101", "20240102"]),
        ("day", ["12/31/2023", "1/31/2024", "2/1/2024"]),
        ("day", ["31.12.2023", "31.01.2024", "01.02.2024"]),
        ("day", ['"Dec 31, 2023"', '"Jan 31, 2024"', '"Feb 1, 2024"']),
        ("when", ["Nov 2016", "Dec 2016", "Jan 2017"]),
        ("when", ["Nov-16", "Dec-16", "Jan-17"]),
        ("when", ["201611", "201612", "201701"]),
        ("when", ["2016Q3", "2016Q4", "2017Q1"]),
        ("timestamp", ["1700000000", "1700000060", "1700000120"]),
        ("created_at", ["1700000000000", "1700000060000", "1700000120000"]),
        ("Year", ["1998", "1999", "2000"]),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_a_series_is_taken_oldest_first(dataset_of, notes, name, dates, order):
    rows = list(zip([0.5, 2.5, 1.5], dates, strict=True))
    dataset = dataset_of(lines(f"a,{name}", rows[::order]), STEPS)
    assert dataset.table.numbers("a").tolist() == [0.5, 2.5, 1.5]
    assert any("oldest first" in note for note in notes) == (order < 0)


@pytest.mark.parametrize("stored", [{"columns": [{"name": "a", "unit": "g"}]}, {"depths": {"x": {"black": 0}}}])
def test_a_schema_with_an_unknown_field_is_refused(stored):
    with pytest.raises(ZooError, match="its columns cannot be read: a field is unknown"):
        Schema.of(Preparation(columns=stored))
