"""An index that wrapped would read the wrong memory. No test has room for such a layer, so the limit is lowered."""

import numpy as np
import pytest
from numerics import normal

import nndsl
from nndsl.backends.common import as_indexes


def test_the_limit_is_that_of_32_bits():
    assert as_indexes(np.array([-1, 2**31 - 1])).tolist() == [-1, 2**31 - 1]
    with pytest.raises(nndsl.ZooError, match="32 bits"):
        as_indexes(np.array([0, 2**31]))


@pytest.mark.parametrize("arrow", ["-[maxpool(2)]-> y: output", "-[random(0.5)]-> y: output[9]"])
def test_a_table_that_outgrows_its_indexes_is_refused(arrow, monkeypatch):
    monkeypatch.setattr("nndsl.backends.common.LARGEST_INDEX", 20)
    with pytest.raises(nndsl.ZooError, match="32 bits"):
        nndsl.parse(f"network N {{ x: input[1, 8, 8] {arrow} }}").compile()(normal(1, 1, 8, 8))
