"""Small networks as WebAssembly, in Node: a compiled library beside onnxruntime-web."""

import argparse
import json
import statistics
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import onnx

import nndsl
from benchmarks.compiled.common import BLOCK, amp, sound
from benchmarks.timing import ROUNDS


def row(model: nndsl.Model, x: np.ndarray, options: argparse.Namespace, folder: Path) -> tuple[float, float, int]:
    """Microseconds for a call of the peer and of the library; and the library's bytes beyond its weights."""
    is_stream = model.spec.graph.sequential
    files = model.export(folder / "net.wasm")
    model.to_onnx(folder / "net.onnx", stream=is_stream)
    states = onnx.load(folder / "net.onnx").graph.input[1:]
    job = {
        "x": x.ravel().tolist(),
        "shape": x.shape,
        "count": x.shape[is_stream],
        "wanted": model(x).ravel().tolist(),
        "states": {each.name: [size.dim_value or 1 for size in each.type.tensor_type.shape.dim] for each in states},
    }
    (folder / "job.json").write_text(json.dumps(job))
    arguments = Path(__file__).with_suffix(".mjs"), folder, options.modules.resolve(), options.seconds, ROUNDS
    peer, ours = json.loads(subprocess.check_output(["node", *map(str, arguments)]))
    return peer, ours, sum(x.stat().st_size for x in files[:2]) - 4 * sum(x.size for x in model.weights.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("modules", type=Path, help="a folder in which `npm install onnxruntime-web` has run")
    parser.add_argument("--units", type=int, nargs="*", default=[8, 16, 32, 64])
    parser.add_argument("--seconds", type=float, default=1, help="for each figure")
    options = parser.parse_args()
    block = sound(BLOCK)[None, :, None]
    jobs = {f"{cell.upper()} {n}": (amp(cell, n), block) for cell in ("lstm", "gru") for n in options.units}
    jobs["`lenet`"] = nndsl.load("lenet").compile(), np.random.default_rng(0).random((1, 1, 28, 28), np.float32)
    print("| µs a call | onnxruntime-web | library | ratio | kB beyond the weights |\n| --- |" + " ---: |" * 4)
    ratios = []
    for name, (model, x) in jobs.items():
        with TemporaryDirectory() as folder:
            peer, ours, size = row(model, x, options, Path(folder))
        ratios.append(peer / ours)
        print(f"| {name} | {peer:.1f} | {ours:.1f} | {ratios[-1]:.2f}x | {size / 1000:.0f} |", flush=True)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}x, lowest {min(ratios):.2f}x.")


if __name__ == "__main__":
    main()
