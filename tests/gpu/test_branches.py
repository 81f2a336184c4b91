import pytest
from tensor.test_branches import BRANCHES, assert_slopes


@pytest.mark.parametrize(("equations", "dropped", "taken"), BRANCHES)
def test_the_slope_is_that_of_the_branch_that_is_taken(equations, dropped, taken):
    assert_slopes("cuda", equations, dropped, taken)
