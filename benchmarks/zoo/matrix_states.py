"""Language models whose state is a matrix. Each is set beside an LSTM, on associative recall and on real text."""

import numpy as np
from numpy.random import Generator

import nndsl
from benchmarks.zoo.figures import Figure
from benchmarks.zoo.measures import nats_after_training
from benchmarks.zoo.trial import Array, Trial

SYMBOLS = 16  # of keys, and as many of values
PAIRS = 8
RECALL_SIZES = {  # the LSTM has the most weights
    "mamba": {"width": 64, "size": 16, "depth": 1},
    "xlstm": {"width": 48, "heads": 3},
    "delta_net": {"width": 48, "heads": 3},
    "char_lstm": {"width": 96},
}
CHAR_LSTM_NATS, CHAR_LSTM_VALIDATION_NATS, CHAR_LSTM_WEIGHTS = 1.550, 1.509, 346_433  # from its row, with seed 0


def mamba(trial: Trial) -> list[Figure]:
    return _beside_an_lstm(trial, "mamba")


def xlstm(trial: Trial) -> list[Figure]:
    return _beside_an_lstm(trial, "xlstm")


def delta_net(trial: Trial) -> list[Figure]:
    return _beside_an_lstm(trial, "delta_net")


def associative_recall(random: Generator, count: int) -> tuple[Array, Array]:
    """Different keys, each followed by a random value, and then those pairs in another order.

    Gives the tokens, and marks the answers: the values of the second half.
    """
    keys = SYMBOLS + _orders(random, count, SYMBOLS)[:, :PAIRS]
    shown = np.stack([keys, random.integers(SYMBOLS, size=keys.shape)], -1)
    asked = np.take_along_axis(shown, _orders(random, count, PAIRS)[..., None], 1)
    tokens = np.hstack([shown, asked]).reshape(count, -1)
    return tokens, (tokens < SYMBOLS) & (np.arange(4 * PAIRS) > 2 * PAIRS)


def recalled(trial: Trial, model: nndsl.Model, count: int = 20_000) -> float:
    """The share of right answers, after the same training for any model. Only the answers count in the loss."""
    tokens, answers, held, held_answers = trial.generated(associative_recall, count, 1000)
    optimizer = "adam(0.01, beta2=0.99)"
    model.fit(tokens, sample_weight=answers, optimizer=optimizer, epochs=4, decay=0.1, schedule="linear", warmup=0.3)
    right = model(held).argmax(-1)[:, :-1] == held[:, 1:]
    return float(right[held_answers[:, 1:]].mean())


def _beside_an_lstm(trial: Trial, spec: str) -> list[Figure]:
    small, lstm = (trial.compile(name, **RECALL_SIZES[name]) for name in (spec, "char_lstm"))
    right, lstm_right = recalled(trial, small), recalled(trial, lstm)
    model = trial.compile(spec)
    nats = nats_after_training(model, *trial.shakespeare())
    lstm_nats = CHAR_LSTM_VALIDATION_NATS if trial.validation else CHAR_LSTM_NATS
    return [
        Figure(f"recall of {PAIRS} pairs, with {_size(small):,} weights: right", right, "at least", 0.95, ".1%"),
        Figure(f"by an LSTM with {_size(lstm):,}, trained alike", lstm_right, "below", 0.6, ".1%"),
        Figure("Shakespeare: nats a character", nats, "at most", lstm_nats, ".3f", "`char_lstm`"),
        Figure("weights for that", _size(model), "at most", CHAR_LSTM_WEIGHTS, ",", "`char_lstm`"),
    ]


def _orders(random: Generator, count: int, length: int) -> Array:
    return random.permuted(np.tile(np.arange(length), (count, 1)), axis=1)


def _size(model: nndsl.Model) -> int:
    return sum(weight.size for weight in model.weights.values())
