"""Networks whose loops are random and fixed, and whose readout is solved for."""

import numpy as np

from benchmarks.zoo import tasks
from benchmarks.zoo.figures import Figure
from benchmarks.zoo.measures import error_after_training, squared_error
from benchmarks.zoo.trial import Trial


def echo_state(trial: Trial) -> list[Figure]:
    error, naive = sunspot_errors(trial)
    return [
        Figure("Mackey-Glass, running free: NRMSE at step 84", mackey_glass_error(trial), "below", 0.01, ".2g"),
        Figure("sunspots, a year ahead: RMSE", error, "below", naive, ".1f", "same as last year"),
    ]


def liquid_state(trial: Trial) -> list[Figure]:
    patterns = trial.generated(tasks.spike_patterns, 1000, 1000)
    plain, column = (error_after_training(trial.compile("liquid_state", x), patterns) for x in (None, "Column"))
    return [
        Figure("jittered spike patterns right", 1 - plain, "at least", 0.95, ".1%"),
        Figure("wired by distance: right", 1 - column, "at least", 0.95, ".1%"),
        Figure("its pairs at each distance: most standard errors off", wiring_error(trial), "below", 4, ".1f"),
    ]


def wiring_error(trial: Trial) -> float:
    """Counts the pairs of a column of 100 x 3 x 3 at each distance, against 0.3 exp(-(D / 2)^2)."""
    model = trial.compile("liquid_state", "Column", length=100)
    model.bind_shapes({"spikes": (1,), "y": (1,)})
    places = np.indices((100, 3, 3)).reshape(3, -1)
    squared = ((places[:, :, None] - places[:, None]) ** 2).sum(0)
    chances = np.where(squared > 0, 0.3 * np.exp(-squared / 4), 0)
    classes = squared.clip(max=20).ravel()  # further than that, pairs are too few to count apart
    is_joined = model.weights["liquid@1->liquid"].toarray() != 0
    found, mean, variance = (np.bincount(classes, x.ravel()) for x in (is_joined, chances, chances * (1 - chances)))
    return float((abs(found - mean) / np.sqrt(variance.clip(1))).max())


def mackey_glass_error(trial: Trial) -> float:
    """Learns from one series; then follows each of 100 others for 500 steps, and runs on alone."""
    model = trial.compile("echo_state", size=1000, radius=1.3, gain=1, alpha=1e-9, washout=200)
    model.fit(tasks.mackey_glass(trial.training_random(), 1, 4000) - 1)
    held = tasks.mackey_glass(trial.held_random(), 100, 500 + 84) - 1
    return (squared_error(model.generate(held[:, :500], 84)[:, -1], held[:, -1]) / held.var()) ** 0.5


def sunspot_errors(trial: Trial) -> tuple[float, float]:
    """Over the last 60 years: the error of the network, and of repeating the year before."""
    past, held = trial.ends(np.loadtxt(trial.file("sunspots_yearly.csv"), delimiter=",", skiprows=1)[:, 1:], 60)
    years = np.concatenate([past, held])
    model = trial.compile("echo_state")
    scaled = (years[None] - past.mean()) / past.std()
    model.fit(scaled[:, : len(past)])
    foreseen = model(scaled)[0] * past.std() + past.mean()
    error, naive = (squared_error(guess[len(past) - 1 : -1], held) ** 0.5 for guess in (foreseen, years))
    return error, naive
