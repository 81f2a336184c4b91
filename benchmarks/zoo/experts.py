"""A network that routes each example to a few of its experts."""

from benchmarks.zoo.figures import Figure
from benchmarks.zoo.measures import error_after_training
from benchmarks.zoo.trial import Trial


def mixture_of_experts(trial: Trial) -> list[Figure]:
    split = trial.mnist()
    model = trial.compile("mixture_of_experts")
    error = error_after_training(model, split)
    alone = error_after_training(trial.compile("mixture_of_experts", count=1), split)
    shares = model(split.held_x, read="mixture.gate")["mixture.gate"].mean(0)
    return [
        Figure("MNIST error, with 2 of 8 experts for each image", error, "below", alone, ".2%", "one expert"),
        Figure("the least used expert's share of the gates", shares.min(), "at least", 0.5 / len(shares), ".1%"),
    ]
