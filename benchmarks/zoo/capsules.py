"""A network whose units are vectors, which route by agreement."""

from benchmarks.zoo.figures import Figure
from benchmarks.zoo.measures import error_after_training
from benchmarks.zoo.trial import Trial


def capsule(trial: Trial) -> list[Figure]:
    error = error_after_training(trial.compile("capsule"), trial.mnist())
    return [Figure("MNIST error", error, "at most", 0.01, ".2%")]
