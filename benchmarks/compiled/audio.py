"""One audio stream through an LSTM or a GRU: a compiled library, called from C in blocks, beside RTNeural."""

import argparse
import ctypes
import statistics
import subprocess
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import nndsl
from benchmarks.compiled.common import BLOCK, amp, sound
from benchmarks.timing import ROUNDS, median_seconds
from nndsl.backends.cpu.codegen.records import aligned

SAMPLES = 64 * BLOCK
BUILD = ["g++", "-std=c++17", "-O3", "-DNDEBUG", "-shared", "-fPIC", "-w", "-DRTNEURAL_USE_EIGEN=1"]
BUILD += ["-DRTNEURAL_DEFAULT_ALIGNMENT=32"]
PEER_FLAGS = {"native": [["-march=native"], ["-march=native", "-mno-avx512f"]], "x86-64-v3": [["-march=x86-64-v3"]]}
"""By our processor, the builds of RTNeural, whose fastest counts."""
LAYERS = {"lstm": ("LSTMLayerT", 4), "gru": ("GRULayerT", 3)}


def peer_weights(model: nndsl.Model, cell: str, units: int) -> np.ndarray:
    """In Keras's order. Its GRU has the update gate first, and a second bias."""
    weights = model.weights
    order = np.arange(LAYERS[cell][1] * units).reshape(-1, units)[[1, 0, 2] if cell == "gru" else slice(None)].ravel()
    parts = [weights[key][order].T for key in ("x->h", "h@1->h", "h.bias")]
    parts += [np.zeros(2 * units), weights["h.loop_bias"]] if cell == "gru" else []
    return np.concatenate([*parts, weights["h->y"], weights["y.bias"]], None, dtype=np.float32)


def row(cell: str, units: int, options: argparse.Namespace, folder: Path) -> list[float]:
    """Nanoseconds for a sample: RTNeural, the library, `stream.run` on long blocks and on short ones, `model(x)`."""
    model = amp(cell, units)
    x = sound(SAMPLES)
    y = np.empty_like(x)
    wanted = model(x[None, :, None]).ravel()
    pointers = [ctypes.c_void_p(array.ctypes.data) for array in (x, y)]

    def checked(peer: ctypes.CDLL, run: object, state: np.ndarray) -> Callable[[], object]:
        sizes = map(ctypes.c_size_t, (SAMPLES, BLOCK))
        work = partial(peer.in_blocks, run, state.ctypes.data_as(ctypes.c_void_p), *pointers, *sizes)
        y[:] = np.nan
        work()
        np.testing.assert_allclose(y, wanted, atol=1e-4)
        return work

    works = []
    for number, flags in enumerate(PEER_FLAGS[options.cpu]):
        path = folder / f"{cell}{units}_{options.cpu}_{number}.so"
        sizes = [f"-DLAYER={LAYERS[cell][0]}", f"-DGATES={LAYERS[cell][1]}", f"-DUNITS={units}"]
        paths = ["-I", options.rtneural, "-I", options.eigen, Path(__file__).with_suffix(".cpp"), "-o", path]
        if not path.exists():
            subprocess.run([*BUILD, *flags, *sizes, *paths], check=True)
        peer = ctypes.CDLL(path)
        peer.load(peer_weights(model, cell, units).ctypes.data_as(ctypes.c_void_p))
        works.append(checked(peer, peer.run, aligned(0)))
    ours = ctypes.CDLL(model.export(folder / f"{cell}{units}.so", cpu=options.cpu)[0])
    state = aligned(ours[f"{cell}{units}_state_size"]())
    ours[f"{cell}{units}_reset"](state.ctypes.data_as(ctypes.c_void_p))
    stream = model.stream()
    blocks = np.split(x[None, :, None], SAMPLES // BLOCK, 1)
    works += [checked(peer, ours[f"{cell}{units}_run"], state), partial(stream.run, x[None, :, None])]
    works += [lambda: list(map(stream.run, blocks)), partial(model, x[None, :, None])]
    rounds = [[median_seconds(work, options.seconds / ROUNDS) for work in works] for _ in range(ROUNDS)]
    times = list(np.median(rounds, 0) / SAMPLES * 1e9)
    return [min(times[:-4]), *times[-4:]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rtneural", type=Path, help="a checkout of RTNeural")
    parser.add_argument("--eigen", default="/usr/include/eigen3")
    parser.add_argument("--cpu", choices=PEER_FLAGS, default="native")
    parser.add_argument("--units", type=int, nargs="+", default=[8, 12, 16, 24, 32, 40, 64])
    parser.add_argument("--seconds", type=float, default=0.5, help="for each figure")
    parser.add_argument("--builds", type=Path, help="a folder that keeps RTNeural's builds from run to run")
    options = parser.parse_args()
    print("| ns a sample | RTNeural | library | ratio | `stream.run`, long | in blocks of 64 | `model(x)` |")
    print("| --- |" + " ---: |" * 6)
    ratios = []
    with TemporaryDirectory() as folder:
        for cell, units in ((cell, units) for cell in LAYERS for units in options.units):
            peer, library, *others = row(cell, units, options, (options.builds or Path(folder)).resolve())
            ratios.append(peer / library)
            cells = [f"{peer:.0f}", f"{library:.0f}", f"{ratios[-1]:.2f}x", *(f"{time:.0f}" for time in others)]
            print(f"| {cell.upper()} {units} | {' | '.join(cells)} |", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}x, lowest {min(ratios):.2f}x.")


if __name__ == "__main__":
    main()
