"""`run` where no file gives all the steps: `--steps`, and `--generate` with inputs that are known beforehand."""

from pathlib import Path

import numpy as np
import pytest
from cli.printed import TO_MODEL, write_table

import nndsl

SHOP = """network Shop {
  sales: input -> h: recurrent[3] -> y: output(target=next(sales)); offer: input -> h
  train backprop(epochs=1)
}"""
RUN = "run m.safetensors --input s.csv --generate 3"


def test_steps_gives_a_row_for_each(nndsl_says):
    Path("c.zoo").write_text("cell clock { out = 2 * time }\nnetwork C { c: clock[1] -[identity]-> y: output }")
    assert nndsl_says("run c.zoo --untrained --steps 3").out.split() == ["y", "0", "2", "4"]
    nndsl_says("run c.zoo --untrained --steps 2 --read c -o c.npy")
    assert np.load("c.npy").tolist() == [[0], [2]]
    assert "--steps N" in nndsl_says("run c.zoo --untrained --input penguins.csv", 1).err
    assert "takes no data" in nndsl_says("run c.zoo --steps 2 --input penguins.csv", 2).err
    assert "has no time" in nndsl_says("run rbm --untrained --steps 2", 1).err


@pytest.mark.parametrize("lengths", [[40], [30, 24, 27, 30, 30]])
def test_the_last_rows_of_a_table_hold_the_known_future(nndsl_says, lengths):
    Path("a.zoo").write_text(SHOP)
    shop, step = np.repeat(np.arange(len(lengths)), lengths), np.concatenate([np.arange(n) for n in lengths])
    sales, offer = 100 + 9 * np.sin(step + shop), (step + shop) % 3 / 2
    columns = {"step": step, "offer": offer} | ({"shop": shop} if shop.any() else {})
    write_table("s.csv", sales=sales, **columns)
    nndsl_says(f"train a.zoo --data s.csv {TO_MODEL} {'--by shop' * bool(shop.any())}")
    assert "with 3 rows" in nndsl_says(RUN, 1).err
    is_coming = step >= np.repeat(lengths, lengths) - 3
    write_table("s.csv", sales=np.where(is_coming, "", sales.astype(str)), **columns)
    assert "with 4 rows" in nndsl_says(f"{RUN} --generate 4", 1).err
    said = nndsl_says(f"{RUN} --keep step")
    assert "filled" not in said.err
    rows = np.array([line.split("\t") for line in said.out.splitlines()[1:]], float)
    assert rows[:, -2].tolist() == step[is_coming].tolist()
    assert set(nndsl_says(f"{RUN} --keep step --generate 2").out.splitlines()) < set(said.out.splitlines())
    model = nndsl.load_model("m.safetensors", target="reference")
    for number, found in enumerate(rows[:, -1].reshape(-1, 3)):
        past, coming = ((shop == number) & part for part in (~is_coming, is_coming))
        prime = {"sales": sales[None, past, None], "offer": offer[None, past, None]}
        wanted = model.generate(prime, 3, given={"offer": offer[None, coming, None]})
        np.testing.assert_allclose(found, wanted.ravel(), rtol=1e-6)
