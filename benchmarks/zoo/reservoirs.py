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
    error = error_after_training(trial.compile("liquid_state"), trial.generated(tasks.spike_patterns, 1000, 1000))
    return [Figure("jittered spike patterns right", 1 - error, "at least", 0.95, ".1%")]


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
