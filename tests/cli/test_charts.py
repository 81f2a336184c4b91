"""Charts come out wherever training does, whatever they are to show."""

import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from processes import output_of, start

from nndsl.draw.charts import Series, Subplot, write_chart, write_ranking

LIMITED = """
import resource, sys
from pathlib import Path
resource.setrlimit(resource.RLIMIT_AS, (4 * 2**30,) * 2)
import nndsl
from nndsl.draw.charts import Series, Subplot, write_chart, write_ranking
for suffix in "svg", "png", "pdf":
    write_chart(Path(sys.argv[1], f"lines.{suffix}"), "t", [Subplot(None, "x", "y", [Series("a", [1, 2], [3, 4])])])
    write_ranking(Path(sys.argv[1], f"ranking.{suffix}"), "t", ["a"], {"loss": [1.0]})
    nndsl.load("lenet").draw(Path(sys.argv[1], f"network.{suffix}"))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on the address space")
def test_every_picture_under_a_limit_on_the_address_space(tmp_path):
    output_of(start("-c", LIMITED, tmp_path, OPENBLAS_NUM_THREADS=1))
    starts = sorted(path.read_bytes()[:4] for path in tmp_path.iterdir())
    assert starts == sorted([b"<svg", b"\x89PNG", b"%PDF"] * 3)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "values", [[np.nan, np.inf], [0, 0], [5, 5], [-3e38, 3e38], [1e-30, 1e30], [1.7e12, 1.7e12 + 1]]
)
@pytest.mark.parametrize(("times", "has_dates"), [([1, 2], False), ([0, 1e3], True), ([0, 1e15], True)])
def test_odd_values_and_names_give_the_same_bytes_twice(tmp_path, values, times, has_dates):
    name = "_$a^$ \N{CJK UNIFIED IDEOGRAPH-65E5}"
    lines = [Series(name, times, values), Series("b", times[:1], values[:1])]
    for path in tmp_path / "1.svg", tmp_path / "2.svg":
        write_chart(path, "t", [Subplot(None, "x", "y", lines, has_dates, may_be_logarithmic=True)])
    assert path.read_bytes() == (tmp_path / "1.svg").read_bytes()
    assert name in ElementTree.parse(path).getroot().itertext()
    write_ranking(path, "t", [name, "b"], {"loss": values, "none": [None, None]})
    assert f"1. {name}" in ElementTree.parse(path).getroot().itertext()
