"""The spiking networks in Brian2's C++ standalone mode.

Each has one group for all its units, and a constant for a weight that does not learn, since that is fastest.
A *tuned* one also departs from the way of Brian2's manual, where another is faster.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import brian2 as b2
import numpy as np
from brian2 import Hz, ms
from brian2 import NeuronGroup as Group

from benchmarks.spiking.peers.serving import Prepared, serve

EXCITATION = float(np.float32(1.62))  # nndsl rounds the start of a weight to float32, in any precision
STEP = 0.1 * ms
FLAGS = ["-w", "-O3", "-ffast-math", "-march=native", "-mprefer-vector-width=512", "-std=c++11"]
"""Brian2's own, but with the widest vectors and with no care for NaN."""
CUBA = """
dv/dt = (ge + gi - (v + 49)) / (20 * ms) : 1
dge/dt = -ge / (5 * ms) : 1
dgi/dt = -gi / (10 * ms) : 1
"""
SONG = """
dv/dt = (-74 - v - ge * v) / (10 * ms) : 1
dge/dt = -ge / (5 * ms) : 1
"""


class Traces(NamedTuple):
    """How STDP knows of the recent spikes of each side, and that the source's came in this very step."""

    before: str
    after: str
    coincide: str
    model: str = ""
    on_pre: str = ""
    on_post: str = ""


EVENT_DRIVEN = Traces(
    "before",
    "after",
    "lastupdate == t",
    "".join(f"\nd{name}/dt = -{name} / (20 * ms) : 1 (event-driven)" for name in ("before", "after")),
    "\nbefore += 1",
    "\nafter += 1",
)
KEPT = np.exp(-0.1 / 20)
IN_UNITS = Traces(f"recent_pre / {KEPT}", f"recent_post * {KEPT}", "wait_pre == 49")
"""One trace for each unit saves two exponentials for each event. The factors move it to the step of the pairing."""


def standalone(folder: Path, precision: str, openmp_threads: int, seed: int = 0) -> None:
    b2.BrianLogger.log_level_error()  # it warns of OpenMP, and of its own test for large values in float32
    b2.set_device("cpp_standalone", directory=str(folder), with_output=False)
    b2.prefs.core.default_float_dtype = np.dtype(precision).type
    b2.prefs.codegen.cpp.extra_compile_args = FLAGS
    b2.prefs.codegen.cpp.extra_link_args = ["-ffast-math"]  # flushes denormal numbers to zero, as nndsl does
    b2.prefs.devices.cpp_standalone.openmp_threads = openmp_threads
    b2.prefs.devices.cpp_standalone.extra_make_args_unix = ["-j2"]
    b2.defaultclock.dt = STEP
    b2.seed(seed)


def neurons(
    size: int, equations: str, threshold: float, reset: float, refractory: int, is_tuned: bool, also: str = ""
) -> Group:
    """The first equation is that of `v`, and `refractory` is in steps. A tuned reset does `also`.

    Brian2's own refractoriness compares times in float64, and keeps the update scalar. A countdown does neither.
    """
    group = partial(Group, size, method="exact", threshold=f"v > {threshold}")
    if not is_tuned:
        equations = equations.replace(": 1", ": 1 (unless refractory)", 1)
        return group(equations, reset=f"v = {reset}", refractory=refractory * STEP)
    units = group(f"{equations}\nwait : 1", reset=f"v = {reset}\nwait = {refractory}\n{also}")
    countdown = f"wait -= 1; v = int(wait <= 0) * v + int(wait > 0) * {reset}"
    units.run_regularly(countdown, when="before_thresholds", order=1)
    return units


def joined(synapses: b2.Synapses, *pairs: np.ndarray) -> b2.Synapses:
    """Each of `pairs` has a row of sources and one of targets, and perhaps one of delays in steps."""
    table = np.hstack(pairs)
    sources, targets, *delays = table[:, np.lexsort(table[1::-1])]  # source by source, as `connect(p=...)` has them
    synapses.connect(i=sources, j=targets)
    if delays:
        synapses.delay = (delays[0] - 1) * STEP  # with no delay, a spike acts on the next step
    return synapses


def stdp(source: Group, target: Group, top: float, traces: Traces) -> b2.Synapses:
    """Two spikes in one step count for both orders, as in nndsl's `stdp`."""
    weaken = f"ge_post += w\nw = clip(w - {0.0105 * top} * {traces.after}, 0, {top})"
    change = f"{0.01 * top} * {traces.before} - {0.0105 * top} * int({traces.coincide})"
    strengthen = f"w = clip(w + {change}, 0, {top})"
    synapses = b2.Synapses(
        source, target, f"w : 1{traces.model}", on_pre=weaken + traces.on_pre, on_post=strengthen + traces.on_post
    )
    synapses.pre.when = "before_groups"  # a spike is paired as of the step that it acts on
    return synapses


def cuba(job: SimpleNamespace) -> Iterator[Any]:
    units = neurons(job.units, CUBA, -50, -60, 50, job.is_tuned)
    units.v = job.initial
    yield units
    yield joined(b2.Synapses(units, units, on_pre=f"ge += {EXCITATION}"), job.ee, job.ei)
    yield joined(b2.Synapses(units, units, on_pre="gi -= 9"), job.ie, job.ii)


def plastic(job: SimpleNamespace) -> Iterator[Any]:
    trace = "drecent/dt = -recent / (20 * ms) : 1" * job.is_tuned
    units = neurons(job.units, CUBA + trace, -50, -60, 50, job.is_tuned, "recent += 1" * job.is_tuned)
    units.v = job.initial
    yield units
    learning = joined(stdp(units, units, 2 * 1.62, IN_UNITS if job.is_tuned else EVENT_DRIVEN), job.ee)
    learning.w = job.weights = EXCITATION
    if not job.is_tuned:
        learning.lastupdate = -STEP
    yield learning
    yield joined(b2.Synapses(units, units, on_pre=f"ge += {EXCITATION}"), job.ei)
    yield joined(b2.Synapses(units, units, on_pre="gi -= 9"), job.ie, job.ii)


def song(job: SimpleNamespace) -> Iterator[Any]:
    """A `PoissonGroup` draws for each unit at each step. Tuned, a unit draws the wait for its next spike."""
    neuron = Group(1, SONG, "euler", threshold="v > -54", reset="v = -60")
    neuron.v = -60
    if job.is_tuned:
        wait = f"log(1 - rand()) / {np.log(1 - 15 * Hz * STEP)}"  # rounded up, it is geometric
        inputs = Group(job.units, "wait : 1", threshold="wait <= 0", reset=f"wait = {wait}")
        inputs.run_regularly("wait -= 1")
        inputs.wait = wait
    else:
        inputs = b2.PoissonGroup(job.units, 15 * Hz)
    learning = stdp(inputs, neuron, 10 / job.units, EVENT_DRIVEN)
    learning.connect()
    learning.w = job.weights
    yield from (neuron, learning, inputs)


def brunel_parts(size: int, is_tuned: bool) -> tuple[Group, b2.PoissonInput, b2.Synapses, b2.Synapses]:
    """Brunel's model A with g = 5 and twice the threshold rate, not yet connected. Input comes before the threshold."""
    units = neurons(size, "dv/dt = -v / (20 * ms) : 1", 20, 10, 20, is_tuned)
    drive = b2.PoissonInput(units, "v", 1000, 20 * Hz, 0.1, when="before_thresholds")
    # In that slot a pathway sees the spikes of the step before, which makes up the 1.5 ms.
    excitatory, inhibitory = (b2.Synapses(units, units, on_pre=f"v += {jump}", delay=1.4 * ms) for jump in (0.1, -0.5))
    excitatory.pre.when = inhibitory.pre.when = "before_thresholds"
    return units, drive, excitatory, inhibitory


def brunel(job: SimpleNamespace) -> Iterator[Any]:
    units, drive, excitatory, inhibitory = brunel_parts(job.units, job.is_tuned)
    yield from (units, drive, joined(excitatory, job.ee, job.ei), joined(inhibitory, job.ie, job.ii))


NETWORKS = {"Cuba": cuba, "Delays": cuba, "Balanced": brunel, "Plastic": plastic, "Song": song}
"""Each gives its objects, first the units whose spikes are counted, and next any synapses that learn."""


def prepare(job: SimpleNamespace, folder: Path) -> Prepared:
    standalone(folder / "project", job.precision, job.threads if job.has_openmp else 0)
    units, *others = NETWORKS[job.network](job)
    monitor = b2.PopulationRateMonitor(units)
    network = b2.Network(units, *others, monitor)
    network.run(job.steps * STEP, namespace={})
    answer = {"counts": np.rint(monitor.rate[:] * STEP * len(units))}
    if hasattr(job, "weights"):
        learning = others[0]
        answer["changes"] = (learning.w[:] - job.weights)[np.lexsort([learning.i[:], learning.j[:]])]

    def run() -> float:
        """The program's own time for its loop over the steps."""
        b2.device.run(with_output=False)
        return b2.device._last_run_time

    return run, answer


if __name__ == "__main__":
    serve(prepare)
