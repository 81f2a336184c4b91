"""A stream's state leaves the device for a copy, and comes back."""

import pytest
from runtime.test_stream_copies import check_copy


@pytest.mark.parametrize(("how", "network"), [("pickle", "cells"), ("copy", "attention")])
def test_a_copy_goes_on_from_the_same_state(how, network):
    check_copy(how, network, "cuda", before=2, after=2)
