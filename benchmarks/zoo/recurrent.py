"""Networks with a memory that learn by backpropagation through time."""

from functools import partial

from benchmarks.zoo import tasks
from benchmarks.zoo.figures import Figure
from benchmarks.zoo.measures import error_after_training, nats_after_training, squared_error
from benchmarks.zoo.trial import Trial


def rnn(trial: Trial) -> list[Figure]:
    return [
        Figure("adding, 10 steps: squared error", adding_error(trial, "rnn", "RNN", 10), "below", 0.01, ".4f"),
        Figure("100 steps, where guessing gives 0.167", adding_error(trial, "rnn", "RNN", 100), style=".4f"),
    ]


def lstm(trial: Trial) -> list[Figure]:
    return _gated(trial, "lstm", {"LSTM": "adding, 100 steps: squared error", "PeepholeLSTM": "with peepholes"})


def gru(trial: Trial) -> list[Figure]:
    return _gated(trial, "gru", {"GRU": "adding, 100 steps: squared error", "ResetFirstGRU": "with the reset first"})


def char_lstm(trial: Trial) -> list[Figure]:
    nats = nats_after_training(trial.compile("char_lstm"), *trial.shakespeare())
    return [Figure("Shakespeare: nats a character", nats, "at most", 1.65, ".3f")]


def bidirectional(trial: Trial) -> list[Figure]:
    split = trial.generated(tasks.tagging, 1000, 1000)
    both, one = (1 - error_after_training(trial.compile("bidirectional", backward=way), split) for way in (True, False))
    return [
        Figure("tags that need the past and the future: right", both, "at least", 0.99, ".1%"),
        Figure("with both layers running forwards", one, "below", 0.7, ".1%"),
    ]


def adding_error(trial: Trial, spec: str, network: str, steps: int, count: int = 10_000) -> float:
    model = trial.compile(spec, network)
    split = trial.generated(partial(tasks.adding, steps=steps), count, 1000)
    model.fit(split.x, split.y)
    return squared_error(model(split.held_x), split.held_y)


def _gated(trial: Trial, spec: str, networks: dict[str, str]) -> list[Figure]:
    return [
        Figure(what, adding_error(trial, spec, network, 100), "below", 0.01, ".4f")
        for network, what in networks.items()
    ]
