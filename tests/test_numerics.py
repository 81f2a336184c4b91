"""The comparison that the other tests rely on can fail, at any scale."""

import numpy as np
import pytest
from exported import assert_same
from numerics import assert_close


@pytest.mark.parametrize("compare", [assert_close, assert_same])
def test_zeros_do_not_pass_for_a_wide_softmax(compare):
    wanted = np.full((2, 50_000), 1 / 50_000)
    compare(wanted.astype(np.float32), wanted)
    for wrong in (0, 1.001):
        with pytest.raises(AssertionError):
            compare((wrong * wanted).astype(np.float32), wanted)
