"""Brian2's rate and irregularity for Brunel's network, which the row `balanced` of `make zoo` is held to.

Run it with the peers' Python: `python -m benchmarks.spiking.peers.brunel`. Brian2 draws its own synapses here.
"""

import tempfile
from pathlib import Path

import brian2 as b2
import numpy as np

from benchmarks.spiking.activity import SETTLING_STEPS, WATCHED_STEPS, rate_and_irregularity
from benchmarks.spiking.peers.brian import STEP, brunel_parts, standalone

EXCITATORY, SIZE = 10_000, 12_500
SEEDS = range(5)
DRAWS = {"each pair by chance": "p=0.1", "fixed in-degree": "size={count}"}


def figures(draw: str, seed: int, folder: Path) -> tuple[float, float]:
    b2.device.reinit()
    standalone(folder, "float64", 0, seed)
    units, drive, *arrows = brunel_parts(SIZE, is_tuned=False)
    for synapses, (first, end) in zip(arrows, [(0, EXCITATORY), (EXCITATORY, SIZE)], strict=True):
        synapses.connect(i=f"k for k in sample({first}, {end}, {draw.format(count=(end - first) // 10)})")
    monitor = b2.SpikeMonitor(units[:EXCITATORY])
    b2.Network(units, drive, *arrows, monitor).run((SETTLING_STEPS + WATCHED_STEPS) * STEP, namespace={})
    spikes = np.zeros((SETTLING_STEPS + WATCHED_STEPS, EXCITATORY), bool)
    spikes[np.rint(monitor.t[:] / STEP).astype(int), monitor.i[:]] = True
    return rate_and_irregularity(spikes[SETTLING_STEPS:])


def main() -> None:
    print("| synapses | rate, Hz | CV of intervals |\n| --- | ---: | ---: |")
    with tempfile.TemporaryDirectory() as folder:
        for name, draw in DRAWS.items():
            found = np.array([figures(draw, seed, Path(folder)) for seed in SEEDS])
            cells = (f"{each.mean():.3g} ({each.min():.3g} to {each.max():.3g})" for each in found.T)
            print(f"| {name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
