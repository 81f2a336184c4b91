"""A name is text, and is given back as it was written."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from cli.printed import TO_MODEL, rows_of, write_table
from PIL import Image
from quick import QUICK
from systems import symlink

import nndsl
from nndsl.data.tables.schema import Schema

TRAIN = f"train '{QUICK}' --data t.csv --predict y --epochs 60 {TO_MODEL}"
RUN = "run m.safetensors --input t.csv -o out.csv"


def trained():
    return nndsl.load_model("m.safetensors", "reference").preparation


def answers():
    return [row[0] for row in rows_of("out.csv")[1:]]


@pytest.mark.parametrize(
    "names",
    [
        ["02116", "00501", "90210"],
        ["007", "7", "07"],
        ["008.45", "041.11", "250.01"],
        ["EU", "NA", "AS"],
        ["Na", "Cl", "Fe"],
        ["None", "Mild", "Severe"],
        ["1.10", "1.1", "1.2.1"],
        ["1e3", "1E5", "2x4"],
        ["12345678901234567890", "12345678901234567891", "A1"],
    ],
)
def test_labels_come_back_as_written(nndsl_says, names):
    write_table("t.csv", x=[0.5, 1.5, 2.5] * 20, y=names * 20)
    nndsl_says(f"{TRAIN} --kind y=category" if names[0][:2] in ("1.", "1e", "12") else TRAIN)
    assert "60 of 60 right" in nndsl_says(RUN).out
    assert answers() == names * 20


@pytest.mark.parametrize("names", [["02116", "2116", "00501"], ["EU", "NA", "AS"]])
def test_categories_stay_apart(nndsl_says, names):
    write_table("t.csv", place=names * 20, y=["a", "b", "c"] * 20)
    nndsl_says(TRAIN)
    assert sorted(Schema.of(trained()).columns[0].categories) == sorted(names)
    assert "60 of 60 right" in nndsl_says(RUN).out


@pytest.mark.parametrize("names", [["1.1", "1.10", "1.2"], [f"{n:03}.5" for n in range(30)]])
def test_labels_that_may_be_codes_or_a_quantity_need_their_kind(nndsl_says, names):
    write_table("t.csv", x=np.arange(3.0 * len(names)) / 2, y=names * 3)
    assert "may be a name or a number" in nndsl_says(TRAIN, 1).err
    nndsl_says(f"{TRAIN} --kind y=category")
    assert sorted(trained().classes["y"]) == names
    nndsl_says(f"{TRAIN} --kind y=number")
    assert not trained().classes


def test_na_among_words_is_missing_and_where_in_doubt_an_option_decides(nndsl_says):
    write_table("t.csv", x=[0.5, 1.5, 2.5] * 20, y=["cat", "NA", "dog"] * 20)
    assert "left out 20 rows with no target" in nndsl_says(TRAIN).err
    write_table("t.csv", x=[0.5, 1.5, 2.5] * 20, y=["EMEA", "NA", "APAC"] * 20)
    assert "`--missing NA`" in nndsl_says(TRAIN, 1).err
    nndsl_says(f"{TRAIN} --missing ''")
    assert "60 of 60 right" in nndsl_says(RUN).out
    nndsl_says(f"{TRAIN} --missing NA")
    assert "40 of 40 right" in nndsl_says(RUN).out


def test_missing_may_be_a_number(nndsl_says):
    write_table("t.csv", x=[1, 3, -999, 2] * 4 + [1, 3, -999.0, 2], y=["a", "b"] * 10)
    assert "5 in `x` with 2" in nndsl_says(f"{TRAIN} --missing=-999").err
    assert "5 in `x` with 2" in nndsl_says(RUN).err


def test_codes_that_differ_in_case_are_never_merged_on_a_guess(nndsl_says):
    write_table("t.csv", genes=["AA", "Aa", "aa"] * 20, y=["a", "b", "c"] * 20)
    assert "`--case keep`" in nndsl_says(TRAIN, 1).err
    nndsl_says(f"{TRAIN} --case keep")
    assert "60 of 60 right" in nndsl_says(RUN).out
    write_table("t.csv", sex=["Male", "male", "Female"] * 20, y=["a", "a", "c"] * 20)
    nndsl_says(TRAIN)
    assert Schema.of(trained()).columns[0].categories == ["Female", "Male"]


def test_an_identifier_is_exact(nndsl_says):
    ids = np.repeat(["aB3", "Ab3", "007", "7"], 3).tolist()
    write_table("t.csv", id=ids, x=np.sin(np.arange(12)), y=np.repeat(list("pqpq"), 3))
    assert "on 4 sequences" in nndsl_says(f"train lstm --data t.csv --predict y --by id --epochs 1 {TO_MODEL}").out
    nndsl_says(f"{RUN} --keep id")
    assert answers() == ids[::3]


def test_rows_of_words_need_no_header(nndsl_says):
    Path("t.csv").write_text("red,big,yes\nblue,small,no\nred,small,yes\n" * 10)
    assert "on 30 rows" in nndsl_says(TRAIN.replace("predict y", "predict 3")).out


def test_tickets_are_left_out_as_identifiers(nndsl_says):
    tickets = [f"{['A/5 ', 'PC ', '', '', ''][n % 5]}{113803 + 37 * n}" for n in range(60)]
    write_table("t.csv", Ticket=tickets, x=[0.5, 1.5] * 30, y=[0, 1] * 30)
    assert "left out the column `Ticket`, which holds identifiers" in nndsl_says(TRAIN).err
    assert Schema.of(trained()).kinds == {"Ticket": "identifier", "x": "number", "y": "number"}


def test_an_option_overrides_a_kind(nndsl_says):
    write_table("t.csv", grade=[1, 2, 3] * 10, id=range(30), x=np.arange(30) / 7, y=["a", "b", "a"] * 10)
    nndsl_says(f"{TRAIN} --kind grade=category --kind id=number --kind x=identifier")
    columns = Schema.of(trained()).columns
    assert [title for column in columns for title in column.inputs] == ["grade=1", "grade=2", "grade=3", "id"]
    assert "has no column `grad`" in nndsl_says(f"{TRAIN} --kind grad=category", 1).err


def test_free_text_is_not_offered_as_categories(nndsl_says):
    write_table("t.csv", review=[f"it broke after {n} days" for n in range(40)], y=["a", "b"] * 20)
    said = nndsl_says(TRAIN, 1).err
    assert "holds free text" in said
    assert "--columns" not in said
    assert "holds free text" in nndsl_says(f"{TRAIN} --columns review", 1).err


def test_spaces_between_cells_and_a_folder_of_parts_are_read(nndsl_says):
    x = (np.arange(30) / 8).tolist()
    y = ["low"] * 15 + ["high"] * 15
    write_table("t.csv", x=x, y=y)
    Path("t.txt").write_text("x     y\n" + "".join(f"{a:<6}{b}\n" for a, b in zip(x, y, strict=True)))
    Path("parts").mkdir()
    Path("parts/_SUCCESS").touch()
    for number, start in ((2, 0), (10, 15)):
        pq.write_table(pa.table({"x": x[start:][:15], "y": y[start:][:15]}), f"parts/part-{number}.parquet")
    nndsl_says(TRAIN)
    assert len({nndsl_says(f"run m.safetensors --input {name}").out for name in ("t.csv", "t.txt", "parts")}) == 1


def test_a_table_may_have_thousands_of_columns(nndsl_says):
    rows = np.random.default_rng(0).normal(size=(8, 3000)).round(2)
    write_table("t.csv", **{f"gene {n}": column for n, column in enumerate(rows.T)}, y=["a", "b"] * 4)
    nndsl_says(f"{TRAIN} --epochs 1 --holdout 0.25")
    assert json.loads(nndsl_says(f"{RUN} --json").out)["rows"] == 8


@pytest.fixture
def photos(nndsl_says):
    for name, grey in {"dark": 10, "light": 240}.items():
        Path("photos", name).mkdir(parents=True)
        Image.new("L", (2, 2), grey).save(f"photos/{name}/3.png")
    model = nndsl.parse("network N { x: input[1, 2, 2] -> y: output(softmax); train backprop }").compile("reference")
    model.fit(np.repeat([-0.5, 2.0], 4).reshape(2, 1, 2, 2), np.arange(2), epochs=1)
    model.save("m.safetensors")


def test_class_folders_for_a_model_saved_from_python(nndsl_says, photos):
    train = "train m.safetensors --data photos -o n.safetensors"
    assert "classes have numbers, and no names" in nndsl_says("run m.safetensors --input photos --pixels unit").err
    assert "`--pixels`" in nndsl_says(train, 1).err
    assert "are now `dark`, `light`" in nndsl_says(f"{train} --pixels unit").err
    assert nndsl.load_model("n.safetensors", "reference").preparation.scaling["x"].spread == 255
    assert "of 2 right" in nndsl_says("run n.safetensors --input photos").err


@pytest.mark.parametrize("white", [1, 255])
def test_a_model_saved_from_python_takes_photos_on_the_scale_that_it_learned(nndsl_says, photos, white):
    x = np.repeat([10, 240], 4).reshape(2, 1, 2, 2) * white / 255
    model = nndsl.parse("network N { x: input[1, 2, 2] -> y: output(softmax) }").compile("reference")
    model.fit(x, np.arange(2), epochs=1)
    model.save("m.safetensors")
    nndsl_says("run m.safetensors --input photos --read x -o x.npy")
    np.testing.assert_allclose(np.load("x.npy").reshape(x.shape), x, 1e-6)
    nndsl_says("run m.safetensors --input photos --read x -o x.npy --pixels signed")
    np.testing.assert_allclose(np.load("x.npy").reshape(x.shape), x * 255 / white, 1e-6)
    nndsl_says("train m.safetensors --data photos -o n.safetensors --epochs 1")
    nndsl_says("run n.safetensors --input photos --read x -o x.npy")
    np.testing.assert_allclose(np.load("x.npy").reshape(x.shape), x, 1e-6)


@pytest.mark.parametrize("name", ["photos/dark/3.png", "photos/new.png", "link.png"])
def test_a_photo_of_the_input_is_not_overwritten(nndsl_says, photos, name):
    if name == "link.png":
        symlink("photos/dark/3.png", name)
    before = Path("photos/dark/3.png").read_bytes()
    line = f"run m.safetensors --input photos --pixels unit --read x -o {name}"
    assert "among the inputs" in nndsl_says(line, 1).err
    assert Path("photos/dark/3.png").read_bytes() == before


@pytest.mark.parametrize("mark", [" ", "\N{NO-BREAK SPACE}", "\N{NARROW NO-BREAK SPACE}", "'"])
def test_a_number_with_grouped_digits_is_not_left_out_as_a_date(nndsl_says, mark):
    write_table("t.csv", x=[0.5, 1.5] * 15, mass=[f"3{mark}{n}" for n in range(400, 700, 10)], y=["a", "b"] * 15)
    refusal = nndsl_says(TRAIN, 1).err
    assert "column `mass`" in refusal and "is not a number" in refusal
