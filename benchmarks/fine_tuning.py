"""Is a head from `nndsl train PRETRAINED` as good as logistic regression? `python -m benchmarks.fine_tuning` tells.

The command, with no option, trains on a CSV file or a folder of PNGs. scikit-learn's `LogisticRegression`, with its
defaults, gets the pretrained model's features of the same examples. Both are scored on other examples.
It exits 1 if a mean over the seeds is more than a point behind.

`--data` is a folder with `tinyshakespeare.txt` and `mnist/`. The other sets are Debian's packages `fortunes` and
`dataset-fashion-mnist`, under `--root`.
"""

import argparse
import csv
import io
import re
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from sklearn.linear_model import LogisticRegression

import nndsl
from nndsl.cli.main import main as command
from nndsl.data.readers.arrays import read_arrays
from nndsl.tensor.program import Array

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
RESNET = "timm/resnet18.a1_in1k"
POINT = 0.01
SPEAKERS = ("GLOUCESTER", "DUKE VINCENTIO", "ROMEO", "PETRUCHIO", "CORIOLANUS")
TOPICS = ("computers", "men-women", "politics", "science", "work")
MOST_CHARACTERS = 200  # of a text, which keeps the run short
AT_A_TIME = 50
RUN_WHOLE = 20  # test examples that go through the whole saved model; for the rest, its head is given their features

Labelled = tuple[list[Any], list[str]]  # texts or Pillow images, and their classes


def speakers(places: argparse.Namespace) -> Labelled:
    speeches = re.findall(r"(?m)^([A-Z ]+):\n((?:.+\n)+)", (places.data / "tinyshakespeare.txt").read_text("utf-8"))
    return _texts([(text, name) for name, text in speeches if name in SPEAKERS])


def fortunes(places: argparse.Namespace) -> Labelled:
    files = (places.root / "usr/share/games/fortunes" / topic for topic in TOPICS)
    return _texts([(text, file.name) for file in files for text in file.read_text("utf-8").split("\n%\n")])


def _texts(pairs: Sequence[tuple[str, str]]) -> Labelled:
    """Each text once, on one line."""
    found = {" ".join(text.split())[:MOST_CHARACTERS].strip(): name for text, name in pairs if text.strip()}
    return list(found), list(found.values())


def images(root: str, folder: str, places: argparse.Namespace) -> Labelled:
    names = "t10k-images-idx3-ubyte.gz", "t10k-labels-idx1-ubyte.gz"
    x, y = (np.asarray(read_arrays(getattr(places, root) / folder / name)) for name in names)
    return list(map(Image.fromarray, x.reshape(-1, 28, 28))), list(map(str, y))


@dataclass(frozen=True)
class Task:
    model: str
    read: Callable[[argparse.Namespace], Labelled]
    sizes: tuple[int, ...]  # training examples of each class
    tested: int  # likewise


TASKS = {
    "speakers": Task(MINILM, speakers, (10, 30, 80), 65),
    "fortunes": Task(MINILM, fortunes, (10, 30, 200), 200),
    "mnist": Task(RESNET, partial(images, "data", "mnist"), (10, 30), 100),
    "fashion": Task(RESNET, partial(images, "root", "usr/share/datasets/fashion-mnist"), (10, 30), 100),
}


def features_of(model: nndsl.Model, examples: Sequence[Any]) -> Array:
    parts = (examples[first : first + AT_A_TIME] for first in range(0, len(examples), AT_A_TIME))
    return np.concatenate([model(part, read=["features"])["features"] for part in parts])


def trained(name: str, examples: Sequence[Any], labels: Array, options: Sequence[str], folder: Path) -> nndsl.Model:
    """Writes the examples as a user would have them, and runs the command."""
    if isinstance(examples[0], str):
        with (data := folder / "texts.csv").open("w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("text", "label"), *zip(examples, labels, strict=True)])
        options = [*options, "--predict", "label"]
    else:
        data = folder / "photos"
        for number, (image, label) in enumerate(zip(examples, labels, strict=True)):
            (data / label).mkdir(parents=True, exist_ok=True)
            image.save(data / label / f"{number}.png")
    path = folder / "model.safetensors"
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()) as err:
        if command(["train", name, "--data", str(data), "-o", str(path), *options]):
            raise RuntimeError(err.getvalue())
    return nndsl.load_model(path)


def measured(task: Task, places: argparse.Namespace, more: Sequence[str]) -> dict[int, Array]:
    """By size, the mean accuracies of the command and of the peer. Each seed draws other training examples."""
    examples, names = task.read(places)
    labels = np.array(names)
    by_class = [np.random.default_rng(0).permutation(np.flatnonzero(labels == name)) for name in np.unique(labels)]
    tested = np.concatenate([rows[: task.tested] for rows in by_class])
    pretrained = nndsl.from_pretrained(task.model)
    tests = [examples[row] for row in tested]
    features = features_of(pretrained, tests)
    found = {}
    for size in places.sizes or task.sizes:
        runs = []
        for seed in range(places.seeds):
            random = np.random.default_rng(seed)
            rows = np.concatenate([random.choice(rows[task.tested :], size, replace=False) for rows in by_class])
            chosen = [examples[row] for row in rows]
            with tempfile.TemporaryDirectory() as folder:
                model = trained(task.model, chosen, labels[rows], ["--seed", str(seed), *more], Path(folder))
                chances = model({"features": features_of(model, tests) if more else features})
                np.testing.assert_allclose(model(tests[:RUN_WHOLE]), chances[:RUN_WHOLE], atol=1e-4)
            ours = np.array(model.preparation.classes["head"])[chances.argmax(1)]
            peer = LogisticRegression(max_iter=5000).fit(features_of(pretrained, chosen), labels[rows])
            runs.append([np.mean(ours == labels[tested]), peer.score(features, labels[tested])])
        found[size] = np.mean(runs, 0)
    return found


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Other options, such as `--tune=2`, go to the command."
    )
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(TASKS)}")
    parser.add_argument("--data", type=Path, default=Path("data"))
    parser.add_argument("--root", type=Path, default=Path("/"))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--sizes", type=int, nargs="+", help="training examples of each class")
    options, more = parser.parse_known_args(arguments)
    if strangers := set(options.names) - {*TASKS}:
        parser.error(f"there is no data called {min(strangers)}")
    print("| data | examples of a class | nndsl | logistic regression | bar |\n| --- | ---: | ---: | ---: | --- |")
    missed = False
    for name in options.names or TASKS:
        for size, (ours, peer) in measured(TASKS[name], options, more).items():
            is_met = ours >= peer - POINT
            print(f"| `{name}` | {size} | {ours:.1%} | {peer:.1%} | {'met' if is_met else 'missed'} |", flush=True)
            missed |= not is_met
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
