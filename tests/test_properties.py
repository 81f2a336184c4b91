"""Random networks: the reference agrees with finite differences, and the cpu target with the reference."""

from itertools import product
from random import Random

import numpy as np
import pytest
from numerics import assert_close, assert_same_gradients, changed, copied
from random_networks import SEEDS, case, entries
from sampling import cases
from wild_networks import awkward, compare, odd

import nndsl

# Central differences lose about 1e-16 / STEP of the loss to rounding, for each of the sums that make it.
STEP = 1e-6
SLOPE_TOLERANCE = 1e-8
SOME_SEEDS = SEEDS[::5]  # one of each family, since each further program takes time to compile
COVERING_SEEDS = [*SOME_SEEDS, 38, 39, 48, 51]  # they reach each primitive and form of kernel that all of `SEEDS` do
REAL_SEEDS = [*range(14, 24), 38, *range(25, 28)]  # one of each family; 38 is for 24, which is slow in the reference
KINKS = ("relu", "maxpool", "hinge", "absolute_error", "spiking", "wavy")
# The seeds whose specs are right, with the uses that each supports. A fault that refuses one more cannot go unseen.
SOUND = [
    (odd, "call gradients stream fit", [8, 13, 43, 58, 64, 66, 70, 83]),
    (odd, "call gradients fit", [6, 18, 29, 32, 47, 60, 69, 80, 91, 94]),
    (odd, "call gradients stream", [7]),
    (odd, "call gradients", [9, 31, 36, 55, 74, 81, 84]),
    (odd, "call stream", [88]),
    (awkward, "call gradients stream fit", [0, 1, 3, 5, 7, 10, 11, 12]),
    (awkward, "call gradients fit", [4, 6, 8, 9, 13, 14, 15]),
]
SOME_SOUND = {odd: [6, 7, 8, 9, 88], awkward: [0, 1, 4, 6, 7, 14]}  # each set of uses, and each kind of awkward network


@pytest.mark.parametrize("seed", [seed for seed in SEEDS if not case(seed).surrogate])
def test_reference_gradients_are_the_slope_of_the_loss(seed):
    assert_gradients_are_slopes(case(seed))


def assert_gradients_are_slopes(given):
    model, random = given.model("reference"), np.random.default_rng(given.seed)
    loss, gradients = model.gradients(given.x, given.y, given.lengths)
    assert gradients.keys() == {key for key, weight in model.spec.graph.weights.items() if not weight.fixed}
    for key, gradient in gradients.items():
        start, direction = model.weights[key], random.normal(size=entries(gradient).size)
        direction /= np.linalg.norm(direction)
        losses = []
        for step in (STEP, -STEP):
            moved = start.copy()
            entries(moved)[:] += step * direction
            model.weights[key] = moved
            losses.append(model.gradients(given.x, given.y, given.lengths)[0])
        model.weights[key] = start
        slope = (losses[0] - losses[1]) / (2 * STEP)
        assert entries(gradient) @ direction == pytest.approx(slope, abs=SLOPE_TOLERANCE * max(1, loss)), key


@cases(
    "seed, dtype",
    product(SEEDS, ["float32", "float64"]),
    [*product(COVERING_SEEDS, ["float32"]), *product([10, 40, 48], ["float64"])],
)
def test_cpu_gives_what_the_reference_gives(seed, dtype):
    given = case(seed)
    model, reference = given.model("cpu", dtype=dtype), given.model("reference")
    outputs = outputs_of(model, given.x, given.lengths)
    for name, wanted in outputs_of(reference, given.x, given.lengths).items():
        assert outputs[name].dtype == dtype
        assert_close(outputs[name], wanted, name)
    loss, gradients = model.gradients(given.x, given.y, given.lengths)
    wanted_loss, wanted_gradients = reference.gradients(given.x, given.y, given.lengths)
    assert_close(loss, wanted_loss, dtype=dtype)
    assert_same_gradients(gradients, wanted_gradients)


@cases("seed", SOME_SEEDS, [10, 40])
def test_the_checked_build_stays_in_bounds_and_agrees(seed, monkeypatch):
    monkeypatch.setenv("NNDSL_CHECKED", "1")
    test_cpu_gives_what_the_reference_gives(seed, "float32")


@cases("seed", REAL_SEEDS, [14, 18, 26])
def test_cpu_gives_what_the_reference_gives_at_real_sizes(seed):
    """Among millions of units, float32 puts some on the other side of a kink, so such slopes are taken in float64."""
    given = case(seed, real=True)
    model, reference = given.model("cpu", threads=3), given.model("reference")
    outputs = outputs_of(model, given.x, given.lengths)
    for name, wanted in outputs_of(reference, given.x, given.lengths).items():
        assert_close(outputs[name], wanted, name)
    if any(word in given.text for word in KINKS):
        model = given.model("cpu", threads=3, dtype="float64")
    found, wanted = (each.gradients(given.x, given.y, given.lengths)[1] for each in (model, reference))
    assert_same_gradients(found, wanted)


@cases(
    ("make", "seed", "uses", "checked"),
    [
        (make, seed, uses, checked)
        for make, uses, seeds in SOUND
        for seed in seeds
        for checked in (["0", "1"] if seed < 36 else ["0"])  # checked kernels are slow to compile
    ],
    [(make, seed, uses, "0") for make, uses, seeds in SOUND for seed in seeds if seed in SOME_SOUND[make]],
)
def test_a_sound_spec_is_taken_and_agrees_with_the_reference(make, seed, uses, checked, monkeypatch):
    """`tests/fuzzing/networks.py` goes on to further seeds."""
    monkeypatch.setenv("NNDSL_CHECKED", checked)
    random = Random(seed)
    print(text := make(random))
    assert " ".join(compare(text, random, "float64" if make is odd else "float32")) == uses


@pytest.mark.parametrize(("make", "count"), [(odd, 96), (awkward, 16)])
def test_each_other_spec_is_refused_with_a_message(make, count):
    sound = {seed for maker, _, seeds in SOUND for seed in seeds if maker is make}
    for random in (Random(seed) for seed in range(count) if seed not in sound):
        with pytest.raises(nndsl.ZooError):
            compare(make(random), random, "float64")


@cases("seed", SOME_SEEDS, SOME_SEEDS[::3])
def test_cpu_trains_as_the_reference_does(seed):
    given = case(seed)
    model, reference = given.model("cpu"), given.model("reference")
    options = {"optimizer": "sgd(0.01, momentum=0.5)", "epochs": 2, "batch": 12, "decay": 0.1, "clip": 2}
    found, wanted = (each.fit(given.x, given.y, given.lengths, **options).loss for each in (model, reference))
    assert_close(found, wanted, dtype="float32")
    for key, weight in reference.weights.items():
        assert_close(model.weights[key], weight, key)


@pytest.mark.parametrize("seed", [seed for seed in SEEDS if case(seed).lengths is not None])
def test_a_padded_row_gives_what_it_gives_alone(seed):
    given = case(seed)
    model = given.model("reference")
    together, row = outputs_of(model, given.x, given.lengths), given.lengths.argmin()
    length = given.lengths[row]
    for name, alone in outputs_of(model, {name: x[row, None, :length] for name, x in given.x.items()}).items():
        found = together[name][row]
        if model.spec.graph.layers[name].per_step:
            assert not found[length:].any()
            found = found[:length]
        assert_close(found, alone[0], name)


def streams(given):
    graph = nndsl.parse(given.text).spec.graph
    looks_ahead = any(connection.style.needs_whole_sequence for connection in graph.connections)
    return graph.sequential and not looks_ahead and not any(layer.backward for layer in graph.layers.values())


@pytest.mark.parametrize("seed", [seed for seed in SEEDS if streams(case(seed))])
def test_a_stream_gives_what_the_whole_run_gives(seed, target):
    given = case(seed)
    model, x = given.model(target), {name: np.nan_to_num(values) for name, values in given.x.items()}
    stream = model.stream(read="y")
    first, *rest = ({name: values[:, cut] for name, values in x.items()} for cut in (0, slice(1, 3), slice(3, None)))
    pieces = [stream.step(first)["y"][:, None], *(stream.run(piece)["y"] for piece in rest)]
    assert_close(np.concatenate(pieces, 1), given.model("reference")(x, read="y")["y"])


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_a_saved_model_comes_back_the_same(seed, tmp_path):
    given = case(seed)
    model = given.model("reference")
    model.save(tmp_path / "model.safetensors")
    loaded = nndsl.load_model(tmp_path / "model.safetensors", "reference")
    assert not changed(loaded.weights, copied(model.weights))
    np.testing.assert_equal(outputs_of(loaded, given.x, given.lengths), outputs_of(model, given.x, given.lengths))


def outputs_of(model, x, lengths=None):
    return model(x, lengths, read=[output.name for output in model.spec.graph.outputs])
