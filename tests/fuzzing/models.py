"""Fuzzes the loader of model files: python tests/fuzzing/models.py --minutes 10

Most cases change the description or a tensor and have their checksum made right again. What is accepted must then
work: from Python, under `nndsl run`, and for a file of progress under `--resume`.
"""

import contextlib
import io
import json
import os
import shutil
import tempfile
import warnings
from importlib.resources import files
from pathlib import Path

import numpy as np
import safetensors.numpy
from driver import EDGES, fuzz, mutated

import nndsl
from nndsl.cli.main import dispatch
from nndsl.runtime.model_file import checksum

ODD = [None, True, False, "", "x", "y", "\ud800", "1/0", -1, 0.5, 1e308, 10**400, float("nan"), float("inf"), *EDGES]
ODD += [[], {}, [[]], [0], [-1], [None], ["x"], [2**40], [1] * 70, [[1, 2], [3]], {"x": 1}, {"x": [3]}, {"y": []}]
TYPES = ["?", "u1", "i8", "u8", "f2", "f4", "f8"]
SPECS = {
    "table": "x: input -> h: hidden[width](relu) -> n: batchnorm -> y: output(softmax)",
    "numbers": "x: input -> y: output",
    "text": "x: tokens -> h: gru[width] -> y: output(softmax, target=next(x))",
    "series": "x: input -> r: hidden[width] -> y: output(target=next(x)); r -[random(0.5), delayed]-> r; train ridge",
    "memory": "s: backfed(sign); s <-> s; train hebb",
}
DATA = {
    "table": ["penguins.csv", "--predict", "species"],
    "numbers": ["penguins.csv", "--predict", "body_mass_g"],
    "text": ["text.txt"],
    "series": ["series.csv"],
    "memory": ["patterns.npy"],
}
X, Y = np.random.default_rng(0).normal(size=(12, 3)), np.arange(12) % 2
RESUMED = "network Resumed { x: input[3] -> h: hidden[4] -> y: output[2](softmax); train backprop(epochs=3, batch=4) }"


def command(*words):
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        dispatch([str(word) for word in words])


def fit(path, **options):
    nndsl.parse(RESUMED).compile().fit(X, Y, holdout=0.25, patience=2, checkpoint=path, **options)


def write_seeds():
    """In the working folder."""
    Path("penguins.csv").write_text(
        "".join(files("nndsl.data").joinpath("samples", "penguins.csv").open().readlines()[::8])
    )
    Path("text.txt").write_text("abcab cba " * 20)
    Path("series.csv").write_text("a,b\n" + "".join(f"{step + step % 3},{step % 5}\n" for step in range(60)))
    np.save("patterns.npy", np.eye(6)[:2])
    np.save("images.npy", np.ones((2, 2, 3, 2)))
    for name, statements in SPECS.items():
        Path("own.zoo").write_text("function half(x) = x / 2")
        Path("spec.zoo").write_text(f'import "own.zoo"\nnetwork {name}(width=3) {{ {statements} }}')
        command("train", "spec.zoo", "-Dwidth=4", "--epochs", 1, "--data", *DATA[name], "-o", f"{name}.safetensors")
    fit("Resumed.safetensors", callback=lambda epoch: True)
    shutil.copy(Path(__file__).parents[1] / "stored" / "format_3.safetensors", "imported.safetensors")
    return sorted(Path().glob("*.safetensors"))


def opened(path):
    with safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["nndsl"]), safetensors.numpy.load_file(path)


def places(value):
    """Each container in it, with each of its keys. A long list gives only its first few."""
    for key in value if isinstance(value, dict) else range(min(3, len(value))) if isinstance(value, list) else ():
        yield value, key
        yield from places(value[key])


def change_description(description, rng):
    found = list(places(description))
    holder, key = rng.choice(found)
    value, other = holder[key], json.loads(json.dumps(rng.choice([h[k] for h, k in found])))
    match rng.randrange(8):
        case 0:
            del holder[key]
        case 1:
            holder[key] = other
        case 2 if isinstance(holder, dict):
            holder[rng.choice(["x", "y", "h", "r", "", key + "x"])] = holder.pop(key)
        case 2 | 3 if isinstance(holder, list):
            holder.append(value)
        case 3 | 4 | 5 if isinstance(value, str):
            holder[key] = mutated(value.encode(errors="replace"), rng).decode(errors="replace")
        case 3 | 4 | 5 if isinstance(value, int | float):
            holder[key] = value + rng.choice([-2, -1, 1, 2, 100])
        case _:
            holder[key] = json.loads(json.dumps(rng.choice(ODD)))


def change_tensor(tensors, rng):
    value = tensors.pop(key := rng.choice(sorted(tensors)))
    match rng.randrange(6):
        case 0:
            tensors[key] = value.astype(rng.choice(TYPES))
        case 1:
            tensors[key] = rng.choice([value.ravel()[1:], value[None], value.T, value.sum(), np.tile(value, 2)])
        case 2:
            tensors[key + rng.choice(["x", ":indices", ":shape"])] = value
        case 3 | 4 if value.size:
            tensors[key] = value.copy()
            tensors[key].flat[rng.randrange(value.size)] = np.array(rng.choice([-1, *EDGES[:-1], np.nan])).astype(
                value.dtype
            )
    if key in tensors:
        tensors[key] = np.array(tensors[key], order="C")


def case(seed, rng):
    if rng.random() < 0.15:
        return mutated(seed.read_bytes(), rng)
    description, tensors = opened(seed)
    del description["checksum"]
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        change_tensor(tensors, rng) if tensors and rng.random() < 0.2 else change_description(description, rng)
    description["checksum"] = checksum(description, tensors)
    return safetensors.numpy.save(tensors, {"nndsl": json.dumps(description)})


def attempt(path):
    model = nndsl.load_model(path, "reference")
    graph, name = model.spec.graph, model.spec.graph.name
    is_plain = all(source.text.encode() in TEXTS for source in model.spec.bundle.sources)
    is_plain = is_plain and model.spec.bundle.prelude.encode() in TEXTS
    target = "cpu" if is_plain else "reference"  # other equations would each be compiled
    model = nndsl.load_model(path, target)
    model.save("again.model")
    uses = [
        lambda: command("check", path),
        lambda: command("run", path, "--target", target, "--input", DATA.get(name, ["images.npy"])[0]),
        lambda: model({x.name: np.zeros((2, *[3] * x.per_step, *x.sizes * (name != "text"))) for x in graph.inputs}),
    ]
    if name in ("text", "series"):
        uses.append(lambda: command("run", path, "--target", target, "--generate", 3, "--input", DATA[name][0]))
    if name == "Resumed":
        uses.append(lambda: fit(shutil.copy(path, "resumed.model"), resume=True))
    for use in uses:
        with contextlib.suppress(nndsl.ZooError):
            use()


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        seeds = write_seeds()
        descriptions = [opened(seed)[0] for seed in seeds]
        TEXTS = {text.encode() for d in descriptions for text in (d["prelude"], *(text for _, text in d["sources"]))}
        fuzz("models", lambda rng: case(rng.choice(seeds), rng), attempt, suffix=".safetensors")
