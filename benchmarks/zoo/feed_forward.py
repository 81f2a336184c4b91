"""Networks without memory that map rows of numbers to classes or to numbers."""

from benchmarks.zoo.figures import Figure
from benchmarks.zoo.measures import error_after_training
from benchmarks.zoo.trial import Trial


def deep_feed_forward(trial: Trial) -> list[Figure]:
    error = error_after_training(trial.compile("deep_feed_forward"), trial.mnist())
    return [Figure("MNIST error", error, "at most", 0.02, ".2%")]
