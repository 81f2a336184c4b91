"""Random cells with axes: the reference agrees with NumPy and with finite differences, and all else with the reference.

`pytest tests/test_cell_properties.py --cases 0:500` holds each of those seeds to every property.
"""

import numpy as np
import pytest
from numerics import assert_close, assert_same_gradients
from random_cells import CELL_SEEDS, cell_case
from sampling import cases, seeds
from test_properties import assert_gradients_are_slopes


def assert_same_answers(given, target, **options):
    model, reference = given.model(target, **options), given.model("reference")
    assert_close(model(given.x, given.lengths), reference(given.x, given.lengths))
    (loss, gradients), wanted = (each.gradients(given.x, given.y, given.lengths) for each in (model, reference))
    assert_close(loss, wanted[0], dtype=options.get("dtype", "float32"))
    assert_same_gradients(gradients, wanted[1])


@pytest.mark.parametrize("seed", seeds(CELL_SEEDS, range(8)))
def test_the_reference_gives_what_the_equations_say(seed):
    given = cell_case(seed)
    model = given.model("reference")
    wanted = given.oracle(model.weights)
    for name, found in model(given.x, given.lengths, read=list(wanted)).items():
        assert_close(found, wanted[name], name, floor=1)


@pytest.mark.parametrize("seed", seeds(CELL_SEEDS, range(8)))
def test_reference_gradients_are_the_slope_of_the_loss(seed):
    assert_gradients_are_slopes(cell_case(seed, tiny=True))


@pytest.mark.parametrize("seed", seeds(CELL_SEEDS, [16]))
def test_cpu_gives_what_the_reference_gives(seed):
    assert_same_answers(cell_case(seed), "cpu", threads=1)


@pytest.mark.parametrize("seed", seeds(CELL_SEEDS, [8]))
@cases("dtype", ["float32", "float64"], ["float32"])  # each has checked kernels of its own
def test_the_checked_build_stays_in_bounds_and_agrees(seed, dtype, monkeypatch):
    monkeypatch.setenv("NNDSL_CHECKED", "1")
    assert_same_answers(cell_case(seed), "cpu", threads=1, dtype=dtype)


@pytest.mark.parametrize("seed", seeds(CELL_SEEDS, [16]))
def test_a_row_has_the_same_bits_in_any_batch_and_with_any_threads(seed):
    given = cell_case(seed)
    model = given.model("cpu", threads=1)
    together = model(given.x, given.lengths)
    for rows, threads in (([-1], 1), (np.arange(70) % len(together), 3)):
        x, lengths = (
            each and {name: values[rows] for name, values in each.items()} for each in (given.x, given.lengths)
        )
        np.testing.assert_array_equal(given.model("cpu", threads=threads)(x, lengths), together[rows])


def assert_a_stream_gives_what_a_call_gives(given, target):
    x = np.nan_to_num(given.x["x"])
    stream = given.model(target, threads=1).stream()
    pieces = [stream.step(x[:, 0])[:, None], stream.run(x[:, 1:3]), stream.run(x[:, 3:])]
    assert_close(np.concatenate(pieces, 1), given.model("reference")(x))


@pytest.mark.parametrize("seed", [seed for seed in seeds(CELL_SEEDS, [16]) if cell_case(seed).streams])
@pytest.mark.parametrize("name", ["reference", "cpu"])
def test_a_stream_gives_what_a_call_gives(seed, name):
    assert_a_stream_gives_what_a_call_gives(cell_case(seed), name)
