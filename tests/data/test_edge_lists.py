"""A table gives a `random` arrow its pairs, weights and delays."""

import pickle

import numpy as np
import pandas as pd
import pytest

import nndsl
from nndsl import ZooError

FEED = "x: input[3] -[random(0.5), name=w]-> y: output[2]"
LATE = "x: input[3] -[random(0.5), delayed(uniform(7, 9)), name=w]-> y: output[2]"
LOOP = "x: input[1] -> h: hidden[3] -> y: output[1]; h -[random(0.5), delayed, name=w]-> h"
WEIGHT = [[0, 0, -2], [0.5, 4, 0]]


@pytest.fixture
def loaded(tmp_path):
    def load(text, statements=FEED, **options):
        (tmp_path / "e.csv").write_text(text.replace("|", "\n"))
        model = nndsl.parse(f"network N {{ {statements} }}").compile("reference")
        model.load_edge_list(tmp_path / "e.csv", **options)
        return model

    return load


@pytest.mark.parametrize(
    "text",
    [
        "source,target,weight|0,1,0.5|2,0,-2|1,1,4",
        "W,Post,Pre|0.5,1,0|-2,0,2|4,1,1",
        "i;j;w|1;2;0,5|3;1;-2|2;2;4",
        ",from,to,strength,kind|0,0.0,1.0,0.5,a|1,2.0,0.0,-2,b|2,1.0,1.0,4,a",
        "preId,post_id,weight,length|0,1,0.5,7|2,0,-2,8|1,1,4,9",
        "0 1 0.5|2 0 -2|1 1 4",
        "source,target,weight,delay|0,1,0.5,0|2,0,-2,0|1,1,4,0",
        "source,target,weight|n1,up,0.5|n10,down,-2|n2,up,4",
    ],
)
def test_the_same_pairs_are_read_however_they_are_written(loaded, text):
    model = loaded(text)
    assert model.weights["w"].toarray().tolist() == WEIGHT
    assert model(np.eye(3)).T.tolist() == WEIGHT


@pytest.mark.parametrize("form", ["frame", "parquet", "xlsx"])
def test_other_tables_give_delays_too(tmp_path, form):
    table = pd.DataFrame({"pre": [0, 2, 1], "post": [1, 0, 1], "weight": [0.5, -2, 4], "delay": [1, 3, 2]})
    if form != "frame":
        (table.to_parquet if form == "parquet" else table.to_excel)(table := tmp_path / f"e.{form}")
    model = nndsl.parse(f"network N {{ {LATE} }}").compile("reference")
    model.load_edge_list(table, "w")
    assert model(np.r_[np.ones((1, 3)), np.zeros((3, 3))][None])[0].tolist() == [[0, 0], [0, 0.5], [0, 4], [-2, 0]]


def test_what_a_table_leaves_out_starts_as_the_arrow_says(loaded):
    model = loaded("source,target|0,1|2,0", LATE.replace("name=w", "name=w, init=0.25"))
    assert model.weights["w"].toarray().tolist() == [[0, 0, 0.25], [0.25, 0, 0]]
    assert set(model.delays["w"].data) <= {7, 8, 9}


def test_a_weight_of_0_is_still_a_pair(loaded):
    assert loaded("source,target,weight|0,1,0|2,0,1").weights["w"].nnz == 2


@pytest.mark.parametrize(("base", "pair"), [(0, [1, 2]), (1, [0, 1])])
def test_the_base_settles_a_doubt(loaded, base, pair):
    assert np.argwhere(loaded("pre,post,w|2,1,5", base=base).weights["w"].toarray()).tolist() == [pair]


def test_names_give_the_order_of_units(loaded):
    model = loaded("pre,post,w|720,NA,1|NA,AVAL,2", LOOP, names={"h": ["NA", 720, "AVAL"]})
    assert model.weights["w"].toarray().tolist() == [[0, 1, 0], [0, 0, 0], [2, 0, 0]]


def test_a_symmetric_arrow_needs_each_pair_once(loaded):
    model = loaded("i,j,w|0,1,3|1,2,4|2,1,4", "s: backfed[3](sign); s <-[random(0.5), name=w]-> s")
    assert model.weights["w"].toarray().tolist() == [[0, 3, 0], [3, 0, 4], [0, 4, 0]]


@pytest.mark.parametrize("layers", [("input", "output"), ("input[inputs]", "output[1]")])
def test_the_pairs_wait_for_sizes_that_come_from_data(tmp_path, layers):
    arrows = "x: {} -> h: hidden[3] -> y: {}; h -[random(0.5), delayed(uniform(1, 2)), fixed, name=w]-> h"
    model = nndsl.parse(f"network N(inputs=auto(1)) {{ {arrows.format(*layers)} }}").compile("reference")
    model.load_edge_list(pd.DataFrame({"i": [0], "j": [2], "w": [0.5], "delay": [3]}))
    model = pickle.loads(pickle.dumps(model)) if layers[0] == "input" else model
    model.fit(np.ones((2, 4, 5)), np.ones((2, 4, 1)), epochs=1)
    assert model.weights["x->h"].shape == (3, 5)
    assert (model.weights["w"].data.tolist(), model.delays["w"][2, 0]) == ([0.5], 3)


@pytest.mark.parametrize(
    ("text", "statements", "message"),
    [
        ("pre,post,w|2,1,5", FEED, "from 0 or from 1\nhint: give `base=0` or `base=1`"),
        ("pre,post,w|0,1,5|3,1,5", FEED, "row 3, column `pre`: `3` is no unit of `x`"),
        ("pre,post,w|0,-1,5", FEED, "row 2, column `post`: `-1` is no unit of `y`"),
        ("pre,post,w|0,0.5,5", FEED, "row 2, column `post`: `0.5` is not a whole number"),
        ("pre,post,w|0,1,5|1,1,5|0,1,6", FEED, "row 4: the pair from `0` to `1` is in row 2 too"),
        ("pre,post,w|0,1,5|1,1,", FEED, "row 3, column `w`: the cell gives no number"),
        ("pre,post,w|0,1,5|1,1,6|2,1,5 mV", FEED, "row 4, column `w`: `5 mV` is not a number\nhint: write plain"),
        ("pre,post,w|0,1,5|1,1,6|x,0,5", FEED, "row 4, column `pre`: `x` is not a number"),
        ("pre,post,efficacy|0,1,5", FEED, "the column `efficacy` holds numbers of no known kind"),
        ("pre,post,w,delay (ms)|0,1,5,2", LATE, "`delay \\(ms\\)` holds numbers of no known kind"),
        ("a,b,w|0,1,5", FEED, "no column for the source"),
        ("pre_id,pre_type,post|0,1,1", FEED, "each of `pre_id`, `pre_type` may be the source"),
        ("0,1,5,1,1.5|1,1,5,1,2.5", FEED, "5 columns and no header"),
        ("pre,post,w,delay|0,1,5,2", FEED, "row 2, column `delay`: `2` is not the delay of `w`"),
        ("pre,post,w,delay|0,1,5,2|1,1,5,1.5", LATE, "row 3, column `delay`: `1.5` is not a whole number of steps"),
        ("pre,post,w|a,b,1", LOOP, "has 2 names for the 3 units of `h`"),
        ("pre,post,w|a,b,1|b,c,1|c,A,1|a,c,1", LOOP, "row 4, column `post`: `A` is the rarest of 4 names"),
        ("pre,post,w|a,b,1|c,,1", LOOP, "row 3, column `post`: the cell is empty"),
        ("i,j,w|0,1,1|2,2,1", "s: backfed[3](sign); s <-[random(0.5)]-> s", "row 3, column `j`: `2` is its own source"),
        ("pre,post|0,1", "x: input[3] -> y: output[2]", "`N` has no `random` arrow"),
        ("pre,post|0,1", f"{FEED}; x -[random(1), delayed]-> y", "give a key: `w`, `x@1->y`"),
        ("pre,post|0,1", "x: input -[random(1)]-> y: output[2]", "an edge list needs it beforehand"),
    ],
)
def test_a_doubt_is_refused_with_its_cause_and_row(loaded, text, statements, message):
    with pytest.raises(ZooError, match=message):
        loaded(text, statements)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"names": {"h": ["a", "b"]}}, "gives 2 names for the 3 units"),
        ({"names": {"h": ["a", "b", "a"]}}, "gives `a` twice"),
        ({"names": {"h": ["a", "c", "d"]}}, "row 2, column `post`: `b` is not among the `names` of `h`"),
        ({"names": {"g": []}}, "unknown layer `g`"),
        ({"names": ["a", "b", "c"]}, "takes a dict"),
        ({"base": 2}, "0 or 1"),
        ({"key": "x->h"}, "is not the weight of a `random` arrow"),
        ({"key": "v"}, "unknown weight `v`"),
    ],
)
def test_wrong_options_are_refused(loaded, options, message):
    with pytest.raises(ZooError, match=message):
        loaded("pre,post,w|a,b,1", LOOP, **options)
