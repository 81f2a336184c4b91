"""The networks that have a library of their own: ReservoirPy, scikit-learn's RBM and MiniSom."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

import nndsl
from benchmarks.libraries.runner import Runner

STEPS = 5000
UNITS = 1000
ALPHA = 1e-2
LEAK = 0.3
RESERVOIR = f"""network Echo {{
  u: input[1] -[fixed]-> r: leaky[{UNITS}](tanh, {LEAK}) -> y: output[1]
  r -[random(0.02), delayed, fixed, radius=0.9]-> r
  train ridge(alpha={ALPHA}, washout=100)
}}"""
RBM = """network RBM {
  v: backfed[784] <-[init=normal(0.01)]-> h: binary[256]
  train cd(rate=0.05, epochs=1, batch=20, persistent=true)
}"""
MAP = "network Map { x: input[64] -[distance]-> map: hidden[20, 20](linear); train kohonen(0.5, [6, 2], epochs=2) }"


@dataclass(frozen=True)
class SpecialistWorkload:
    """`prepare(library, threads)` gives a `Runner`. Where learning is random, answers agree only as scores."""

    name: str
    prepare: Callable[[str, int], Runner]
    libraries: tuple[str, ...]
    target: float
    tolerance: float
    trains: bool = True
    batches: int = 1

    def operations(self) -> float:
        return 0

    def __str__(self) -> str:
        return self.name


def _reservoir(library: str, threads: int) -> tuple[Callable, Callable]:
    times = np.arange(STEPS + 1)[:, None]
    series = np.sin(times / 4) * np.cos(times / 23)
    u = np.float32(series[:-1])
    y = np.float32(series[1:])
    model = nndsl.parse(RESERVOIR).compile(threads=threads)
    if library == "nndsl":
        return lambda: model.fit(u[None], y[None], progress=False), lambda: model(u[None])[0]
    from reservoirpy.nodes import Reservoir, Ridge

    feed, loop, bias = map(model.weights.get, ("u->r", "r@1->r", "r.bias"))
    reservoir = Reservoir(UNITS, LEAK, Win=feed, W=loop, bias=bias, dtype=np.float32)
    readout = Ridge(ALPHA)
    reservoir.initialize(u)

    def states() -> np.ndarray:
        reservoir.state = {"out": np.zeros(UNITS, np.float32)}  # `reset` would make it float64, and with it each step
        return reservoir.run(u)

    def fit() -> None:
        """The states come in float64, in which nndsl solves too."""
        readout.fit(states(), np.float64(y), warmup=100)

    return fit, lambda: readout.run(states())


def reservoir_run(library: str, threads: int) -> Runner:
    fit, run = _reservoir(library, threads)
    fit()
    return Runner(run, run())


def reservoir_fit(library: str, threads: int) -> Runner:
    fit, run = _reservoir(library, threads)
    fit()
    return Runner(fit, run())


def _digits() -> np.ndarray:
    from sklearn.datasets import load_digits

    return np.float32(load_digits().data / 16)


def rbm(library: str, threads: int) -> Runner:
    """The answer is the error of reconstructing the data after ten epochs, from scikit-learn's start and order."""
    from scipy.ndimage import zoom
    from scipy.special import expit

    x = np.float32(zoom(_digits().reshape(-1, 8, 8), (1, 3.5, 3.5), order=1).reshape(-1, 784) > 0.5)
    if library == "nndsl":
        model = nndsl.parse(RBM).compile(threads=threads)
        model.fit(x, epochs=10, shuffle=False, progress=False)
        epoch = partial(model.fit, x, progress=False)
        weight, visible, hidden = map(model.weights.get, ("v<->h", "v.bias", "h.bias"))
    else:
        from sklearn.neural_network import BernoulliRBM

        peer = BernoulliRBM(256, learning_rate=0.05, batch_size=20, n_iter=10, random_state=0).fit(x)
        weight = peer.components_
        visible = peer.intercept_visible_
        hidden = peer.intercept_hidden_
        epoch = lambda: peer.set_params(n_iter=1).fit(x)  # noqa: E731
    return Runner(epoch, ((expit(expit(x @ weight.T + hidden) @ weight + visible) - x) ** 2).sum(1).mean())


def kohonen(library: str, threads: int) -> Runner:
    """The answer is the mean distance to the winner."""
    x = _digits()
    if library == "nndsl":
        model = nndsl.parse(MAP).compile(threads=threads)
        model.fit(x, progress=False)
        return Runner(lambda: model.fit(x, progress=False), np.sqrt(model(x).min((1, 2))).mean())
    from minisom import MiniSom

    peer = MiniSom(20, 20, 64, sigma=6, learning_rate=0.5, decay_function="linear_decay_to_zero", random_seed=0)
    for name in ("_weights", "_xx", "_yy"):  # it has no option for float32
        setattr(peer, name, np.float32(getattr(peer, name)))
    peer.train(x, 2 * len(x), random_order=True)
    return Runner(lambda: peer.train(x, 2 * len(x), random_order=True), peer.quantization_error(x))


ECHO = f"echo state network, {UNITS:,} units at 2%, {STEPS:,} steps"
SPECIALIST_WORKLOADS = [
    SpecialistWorkload(f"{ECHO}, model(x)", reservoir_run, ("reservoirpy",), 4, 1e-4, trains=False),
    SpecialistWorkload(f"{ECHO}, fit", reservoir_fit, ("reservoirpy",), 3, 1e-4),
    SpecialistWorkload("RBM 784x256, batch 20, an epoch", rbm, ("scikit-learn",), 5, 0.2),
    SpecialistWorkload("Kohonen 20x20 on digits, two epochs", kohonen, ("minisom",), 10, 0.05),
]
