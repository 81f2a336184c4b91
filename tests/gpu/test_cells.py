"""Random cells with axes against the reference: tiny in the simulator, and full-sized on a GPU."""

import pytest
from random_cells import CELL_SEEDS, cell_case
from sampling import cases, seeds
from test_cell_properties import assert_a_stream_gives_what_a_call_gives, assert_same_answers

SEEDS = seeds(CELL_SEEDS, range(8))
STREAMS = [seed for seed in SEEDS if cell_case(seed).streams and cell_case(seed, tiny=True).streams]


@pytest.fixture
def given(seed, mode):
    return cell_case(seed, tiny=mode != "gpu")


@cases("seed", SEEDS, SEEDS[:1])
def test_it_gives_what_the_reference_gives(given):
    assert_same_answers(given, "cuda")


@cases("seed", STREAMS, STREAMS[:1])
def test_a_stream_gives_what_a_call_gives(given):
    assert_a_stream_gives_what_a_call_gives(given, "cuda")
