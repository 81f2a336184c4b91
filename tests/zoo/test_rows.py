"""Each row of the table learns. Those that need MNIST run smaller, on the 8x8 digits, with bounds of their own."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from sampling import beyond_the_sample, cases
from scipy.ndimage import zoom

import nndsl
from benchmarks.zoo import energy, recurrent, reservoirs
from benchmarks.zoo.measures import nats_after_training
from benchmarks.zoo.rows import ROWS
from benchmarks.zoo.trial import Split, Trial

TRIAL = Trial(data=Path(nndsl.__file__).parent / "data" / "samples", validation=True, threads=1)


@dataclass(frozen=True, eq=False)
class SmallTrial(Trial):
    """Stands in for MNIST with the 8x8 digits, enlarged, and repeated so that an epoch has enough steps."""

    repeats: int = 3

    def mnist(self):
        x, y, held_x, held_y = self.digits()
        return Split(np.tile(enlarged(x), (self.repeats, 1, 1, 1)), np.tile(y, self.repeats), enlarged(held_x), held_y)

    fashion_mnist = mnist


def enlarged(digits):
    images = zoom(np.float32(digits).reshape(-1, 1, 8, 8), (1, 1, 2.5, 2.5), order=1)
    return np.pad(images, [(0, 0), (0, 0), (4, 4), (4, 4)])


def small(row, repeats=3, **params):
    return [
        figure.value for figure in ROWS[row](SmallTrial(validation=True, threads=1, params=params, repeats=repeats))
    ]


QUICK_ROWS = [
    *("perceptron", "feed_forward", "markov_chain", "boltzmann", "rbm", "autoencoder", "sparse_autoencoder"),
    *("bidirectional", "extreme_learning", "liquid_state", "reversible", "bayesian", "support_vector"),
]


@cases("row", QUICK_ROWS, QUICK_ROWS[::4])
def test_a_quick_row_meets_its_own_targets(row):
    assert [figure for figure in ROWS[row](TRIAL) if not figure.met] == []


CLASSIFIERS = [
    ("deep_feed_forward", {"width": 64}),
    ("rbf", {"size": 100}),
    ("stacked_autoencoder", {"width": 64}),
    ("lenet", {}),
]


@cases(("row", "params"), CLASSIFIERS, CLASSIFIERS[1::2])
def test_a_classifier_reads_digits(row, params):
    (error,) = small(row, **params)
    assert error < 0.06


def test_the_deep_convolutional_network_reads_digits():
    (right,) = small("deep_convolutional", width=8)
    assert right > 0.95


def test_the_fully_convolutional_network_reads_digits_on_a_canvas_of_another_size():
    right, on_canvas = small("fully_convolutional")
    assert right > 0.9 and on_canvas > 0.7


def test_the_deconvolutional_network_draws_the_digit_asked_for():
    (right,) = small("deconvolutional", repeats=10)
    assert right >= 9


def test_the_variational_autoencoder_beats_independent_pixels_and_samples_every_digit():
    bound, _, rarest = small("variational_autoencoder", width=64, size=6)
    shares = SmallTrial(validation=True).mnist().x.mean(0).clip(1e-6, 1 - 1e-6)
    assert bound > np.sum(shares * np.log(shares) + (1 - shares) * np.log(1 - shares)) + 15
    assert rarest > 0.01


@beyond_the_sample("it joins the variational autoencoder and the deconvolutional network")
def test_the_inverse_graphics_network_copies_digits_and_samples_each():
    right, _, rarest = small("inverse_graphics", repeats=5)
    assert right > 0.7 and rarest > 0.01


@beyond_the_sample("it is an autoencoder with noise on its input")
def test_the_denoising_autoencoder_beats_the_plain_one():
    (figure,) = ROWS["denoising_autoencoder"](SmallTrial(validation=True, threads=1, repeats=5))
    assert figure.value < 0.8 * figure.bound


def test_the_deep_belief_network_reads_digits_and_samples_each():
    error, sure, rarest = small("deep_belief", repeats=6, width=96)
    assert error < 0.06 and sure > 0.4 and rarest > 0.02


def test_the_stacked_autoencoder_learns_each_code_before_it_sees_a_class():
    x, y, _, _ = TRIAL.digits()
    first, second = np.reshape(TRIAL.compile("stacked_autoencoder", width=32).fit(x, y, epochs=10).loss[:20], (2, 10))
    assert first[-1] < first[0] / 2 and second[-1] < second[0] / 2


def test_the_hopfield_network_recalls_below_its_capacity_only():
    assert energy.recalled_overlap(TRIAL, 300, 24) > 0.98
    assert energy.recalled_overlap(TRIAL, 300, 75) < 0.6


RECURRENT = [("rnn", "RNN"), ("lstm", "LSTM"), ("lstm", "PeepholeLSTM"), ("gru", "GRU"), ("gru", "ResetFirstGRU")]


@cases(("spec", "network"), RECURRENT, RECURRENT[1::2])
def test_a_recurrent_network_adds_the_marked_numbers(spec, network):
    assert recurrent.adding_error(TRIAL, spec, network, steps=8 if spec == "rnn" else 20, count=3000) < 0.01


def test_the_character_lstm_reaches_the_entropy_of_a_text_that_needs_memory():
    """Each word is two of four letters, then those two again, and a space: ln(4) nats for two characters in five."""
    letters = np.random.default_rng(0).integers(1, 5, (40_000, 2))
    text = np.hstack([letters, letters, np.zeros((len(letters), 1), int)]).ravel()
    nats = nats_after_training(TRIAL.compile("char_lstm", width=48), text[5000:], text[:5000])
    assert nats == pytest.approx(0.4 * np.log(4), abs=0.1)


def test_the_echo_state_network_runs_free_on_mackey_glass():
    assert reservoirs.mackey_glass_error(Trial(validation=True, threads=1, params={"size": 300})) < 0.02


def test_the_echo_state_network_beats_last_year_on_a_noisy_cycle(tmp_path):
    years = np.arange(1700, 2009)
    activity = np.random.default_rng(0).normal(60 + 50 * np.sin(2 * np.pi * years / 11), 5)
    np.savetxt(tmp_path / "sunspots_yearly.csv", np.c_[years, activity], delimiter=",", header="year,activity")
    error, naive = reservoirs.sunspot_errors(Trial(tmp_path, threads=1))
    assert 4 < error < naive / 2  # the noise, of deviation 5, cannot be foreseen


def test_forty_layers_learn_far_better_with_skips():
    skipping, plain = (figure.value for figure in ROWS["residual"](TRIAL, runs=3))
    assert skipping < 0.07 and plain > 2 * skipping


def test_the_adversarial_network_covers_the_ring():
    """The contest is chaotic, so another processor's rounding can cost one run a mode."""
    assert any(all(figure.met for figure in ROWS["adversarial"](replace(TRIAL, seed=seed))) for seed in range(3))


@cases("row", ["oja", "force", "competitive_stdp", "plastic"], ["oja"])
def test_a_row_with_synapses_meets_its_own_targets(row):
    assert [figure for figure in ROWS[row](TRIAL) if not figure.met] == []


def test_the_kohonen_map_is_close_to_minisom():
    quantization, topographic = ROWS["kohonen"](TRIAL)
    assert quantization.value < 1.02 * quantization.bound
    assert topographic.value < topographic.bound + 0.01
