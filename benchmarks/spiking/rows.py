"""The rows of the table: what nndsl is asked, what the peer is given, and how near their results must be."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

import nndsl
from benchmarks.libraries.runner import Runner
from benchmarks.spiking.activity import STEP
from benchmarks.spiking.remote import Peers

SPECS = Path(__file__).parent
Answer = dict[str, np.ndarray]


class Kind(NamedTuple):
    title: str
    spec: Path | str
    network: str
    sizes: tuple[int, ...]
    steps: int
    is_noisy: bool = False
    """Each side then draws noise of its own, so only statistics can agree."""
    rate_tolerance: float = 0.05


class Agreement(NamedTuple):
    is_met: bool
    text: str


KINDS = {
    "cuba": Kind("CUBA", SPECS / "cuba.zoo", "Cuba", (4000, 40_000), 10_000),
    "brunel": Kind("Brunel", SPECS / "brunel.zoo", "Balanced", (12_500,), 10_000, is_noisy=True),
}


@dataclass(frozen=True)
class Row:
    kind: str
    size: int
    steps: int
    precision: str
    peers: Peers | None

    target = 2

    def __str__(self) -> str:
        return f"{KINDS[self.kind].title}, {self.size:,} units, {self.steps:,} steps"

    @property
    def libraries(self) -> tuple[str, ...]:
        return ("brian", "brian_tuned", "brian_tuned_openmp") if self.peers else ()

    def model(self, threads: int) -> nndsl.Model:
        kind = KINDS[self.kind]
        return nndsl.load(kind.spec, {"size": self.size}, kind.network).compile(dtype=self.precision, threads=threads)

    def prepare(self, library: str, threads: int) -> Runner | None:
        if library != "nndsl" and "openmp" not in library and threads > 1:
            return None
        model = self.model(threads)
        if library == "nndsl":
            return Runner(lambda: model(steps=self.steps), {"counts": model(steps=self.steps).ravel()})
        name = f"{self.kind}-{self.size}-{self.precision}-{library}-{threads}"
        job = {"kind": self.kind, "units": self.size, "steps": self.steps, "precision": self.precision}
        job |= {"is_tuned": "tuned" in library, "has_openmp": "openmp" in library}
        return self.peers.runner("brian", name, threads, **job, **_wiring(model))

    def agreement(self, ours: Answer, theirs: Answer) -> Agreement:
        """With no noise, float64 must give equal counts at every step. In float32, rounding soon moves a spike."""
        kind = KINDS[self.kind]
        rates = [answer["counts"].mean() / self.size / STEP for answer in (ours, theirs)]
        is_met = rates[0] > 0 and abs(rates[0] - rates[1]) <= kind.rate_tolerance * rates[1]
        text = "{:.2f} and {:.2f} Hz".format(*rates)
        if not kind.is_noisy:
            same = int(np.cumprod(ours["counts"] == theirs["counts"]).sum())
            is_met &= self.precision != "float64" or same == self.steps
            text += f"; equal for {same:,} steps"
        return Agreement(bool(is_met), text)


def _wiring(model: nndsl.Model) -> Answer:
    """The pairs between the populations `e` and `i`, with the units numbered as one group, and the potentials' start."""
    graph = model.spec.graph
    first = {"e": 0, "i": graph.layers["e"].shape[0]}
    arrays = {}
    for key, weight in model.weights.items():
        source, target = key[0], key.partition("->")[2].partition(".")[0]
        if target in first:
            pairs = weight.tocoo()
            arrays[source + target] = np.stack([pairs.col + first[source], pairs.row + first[target]])
    if "e.initial" in model.weights:
        arrays["initial"] = np.concatenate([model.weights[f"{name}.initial"] for name in first])
    return arrays
