"""The rows of the table: what nndsl is asked, what the peer is given, and how near their results must be."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.sparse import issparse

import nndsl
from benchmarks.libraries.runner import Runner
from benchmarks.spiking.activity import STEP
from benchmarks.spiking.remote import Peers

SPECS = Path(__file__).parent
STATISTICS = 0.1
"""The share by which two runs' rates, or their weights' changes, may differ where their spikes are not the same."""
ROUNDING = {"float32": 1e-2, "float64": 1e-6}
"""The relative distance between weights that have learned from the same activity."""
Answer = dict[str, np.ndarray]
"""The `counts` of spikes at each step, and the `changes` of the weights that learn."""


class Agreement(NamedTuple):
    is_met: bool
    text: str


@dataclass(frozen=True)
class Row:
    title: str
    spec: Path | str
    network: str
    size: int = 0
    steps: int = 10_000
    precision: str = "float32"
    peers: Peers | None = None
    setups: tuple[str, ...] = ()
    """The peer's ways to do the work. Each name begins with that of its program."""

    @property
    def libraries(self) -> tuple[str, ...]:
        return self.setups if self.peers else ()

    def __str__(self) -> str:
        return f"{self.title}, {self.size:,} units, {self.steps:,} steps"

    def checked(self) -> nndsl.Network:
        return nndsl.load(self.spec, {"size": self.size}, self.network)

    def model(self, threads: int) -> nndsl.Model:
        return self.checked().compile(dtype=self.precision, threads=threads)

    def peer(self, library: str, threads: int, **job: object) -> Runner:
        name = f"{self.network}-{self.size}-{self.precision}-{library}-{threads}"
        return self.peers.runner(library.partition("_")[0], name, threads, **job)


@dataclass(frozen=True)
class Spiking(Row):
    is_noisy: bool = False
    """Each side then draws noise of its own, so only statistics can agree."""
    plastic: str | None = None
    """The key of the weight that learns."""
    counted: int | None = None
    """The number of units whose spikes are counted, if not all."""
    setups: tuple[str, ...] = ("brian", "brian_tuned", "brian_tuned_openmp")

    target = 2

    def prepare(self, library: str, threads: int) -> Runner | None:
        if library == "nndsl":
            model = self.model(threads)
            return Runner(lambda: model(steps=self.steps), self._answer(model))
        if threads > 1 and "openmp" not in library:
            return None
        job = {"network": self.network, "units": self.size, "steps": self.steps, "precision": self.precision}
        job |= {"is_tuned": "tuned" in library, "has_openmp": "openmp" in library}
        return self.peer(library, threads, **job, **_wiring(self.model(1)))

    def agreement(self, ours: Answer, theirs: Answer) -> Agreement:
        """With no noise, float64 must give equal counts at every step. In float32, rounding soon moves a spike."""
        is_exact = self.precision == "float64" and not self.is_noisy
        rates = [answer["counts"].mean() / (self.counted or self.size) / STEP for answer in (ours, theirs)]
        checks = [Agreement(abs(rates[0] - rates[1]) < STATISTICS * rates[1], "{:.3g} and {:.3g} Hz".format(*rates))]
        if not self.is_noisy:
            same = int(np.cumprod(ours["counts"] == theirs["counts"]).sum())
            checks.append(Agreement(same == self.steps or not is_exact, f"equal counts for {same:,} steps"))
        if self.plastic:
            changes = ours["changes"], theirs["changes"]
            checks.append(_same_weights(*changes, self.precision) if is_exact else _similar_weights(*changes))
        return Agreement(all(check.is_met for check in checks), "; ".join(check.text for check in checks))

    def _answer(self, model: nndsl.Model) -> Answer:
        """A call leaves the weights alone, so a stream shows what they became."""
        answer = {"counts": model(steps=self.steps).ravel()}
        if self.plastic:
            stream = model.stream()
            stream.run(steps=self.steps)
            answer["changes"] = _entries(stream.state[f"{self.plastic}.w"]) - _entries(model.weights[self.plastic])
        return answer


@dataclass(frozen=True)
class Force(Row):
    setups: tuple[str, ...] = ("reservoir",)

    target = 4

    def prepare(self, library: str, threads: int) -> Runner:
        model = self.model(threads)
        phases = 2 * np.pi * np.arange(self.steps)[:, None] / 200  # a period is 20 of the units' time constants
        targets = (np.sin(phases) + np.sin(2 * phases) / 2).astype(self.precision)
        if library != "nndsl":
            loop, feedback, bias = map(model.weights.get, ("r@1->r", "y@1->r", "r.bias"))
            return self.peer(library, threads, targets=targets, loop=loop.toarray(), feedback=feedback, bias=bias)

        def fit() -> None:
            model.fit(None, targets[None], progress=False)

        fit()
        return Runner(fit, {"changes": model.weights["r->y"].ravel()})

    def agreement(self, ours: Answer, theirs: Answer) -> Agreement:
        return _same_weights(ours["changes"], theirs["changes"], self.precision)


CUBA = SPECS / "cuba.zoo"
SONG = Spiking("Song", SPECS / "song.zoo", "Song", steps=200_000, is_noisy=True, plastic="inputs->neuron", counted=1)
ROWS = {
    "cuba": (Spiking("CUBA", CUBA, "Cuba"), (4000, 40_000)),
    "delays": (Spiking("CUBA with a delay for each pair", CUBA, "Delays"), (4000, 40_000)),
    "brunel": (Spiking("Brunel", "balanced", "Balanced", is_noisy=True), (12_500,)),
    "stdp": (Spiking("CUBA with STDP", CUBA, "Plastic", plastic="e@1->e.exc"), (4000, 40_000)),
    "song": (SONG, (1000,)),
    "force": (Force("FORCE", SPECS / "force.zoo", "Force", steps=2000), (500, 1000)),
}
"""Each with its usual sizes."""


def _same_weights(ours: np.ndarray, theirs: np.ndarray, precision: str) -> Agreement:
    distance = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    return Agreement(distance < ROUNDING[precision], f"weights {distance:.0e} apart")


def _similar_weights(ours: np.ndarray, theirs: np.ndarray) -> Agreement:
    gap = max(abs(ours.mean() - theirs.mean()), abs(ours.std() - theirs.std()))
    text = " and ".join(f"{each.mean():.2g} ± {each.std():.2g}" for each in (ours, theirs))
    return Agreement(gap < STATISTICS * theirs.std(), f"weights moved by {text}")


def _entries(weight: np.ndarray) -> np.ndarray:
    """Target by target."""
    return weight.data if issparse(weight) else weight.ravel()


def _wiring(model: nndsl.Model) -> Answer:
    """The pairs between the populations `e` and `i`, with all units numbered as one group, and the start of `v`."""
    weights = model.weights
    if "inputs->neuron" in weights:
        return {"weights": weights["inputs->neuron"].ravel()}
    first = {"e": 0, "i": model.spec.graph.layers["e"].shape[0]}
    arrays = {}
    for key, weight in weights.items():
        source, target = key[0], key.partition("->")[2].partition(".")[0]
        if target in first:
            pairs = weight.tocoo()
            delays = [model.delays[key].data] if key in model.delays else []
            arrays[source + target] = np.stack([pairs.col + first[source], pairs.row + first[target], *delays])
    if "e.initial" in weights:
        arrays["initial"] = np.concatenate([weights[f"{name}.initial"] for name in first])
    return arrays
