"""The conditions under which a row runs: its data, its seeds, and which part of the data judges it."""

import gzip
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from sklearn.datasets import load_digits

import nndsl

Array = np.ndarray


class AbsentDataError(Exception):
    pass


class Split(NamedTuple):
    x: Any
    y: Any
    held_x: Any
    held_y: Any


@dataclass(frozen=True, eq=False)
class Trial:
    """With `validation`, the held-out part comes from the training data, and the test set is never seen."""

    data: Path = Path()
    fashion: Path = Path()
    validation: bool = False
    seed: int = 0
    threads: int | None = None
    pictures: Path | None = None
    params: Mapping[str, object] = field(default_factory=dict)

    def compile(self, spec: str, network: str | None = None, dtype: str | None = None, **params: object) -> nndsl.Model:
        loaded = nndsl.load(spec, {**params, **self.params}, network)
        return loaded.compile(seed=self.seed, dtype=dtype, threads=self.threads)

    def training_random(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, 0])

    def held_random(self) -> np.random.Generator:
        return np.random.default_rng([self.seed, 1 if self.validation else 2])

    def generated(self, task: Callable[[np.random.Generator, int], tuple[Any, Any]], count: int, held: int) -> Split:
        """`count` examples of a task to learn from, and `held` fresh ones."""
        return Split(*task(self.training_random(), count), *task(self.held_random(), held))

    def ends(self, values: Array, held: int) -> tuple[Array, Array]:
        """The start of the values, and their last `held`; for validation, the `held` before those."""
        values = values[:-held] if self.validation else values
        return values[:-held], values[-held:]

    def shuffled(self, x: Array, y: Array, share: float) -> Split:
        """Holds out a share of the rows. The seed does not move the test rows, so no run learns from them."""
        order = np.random.default_rng(0).permutation(len(x))
        kept, held = self.ends(order, round(share * len(x)))
        return Split(x[kept], y[kept], x[held], y[held])

    def file(self, name: str) -> Path:
        return _present(self.data / name)

    def digits(self) -> Split:
        """The 8x8 digits that come with scikit-learn, as rows of 64 numbers between 0 and 1."""
        x, y = load_digits(return_X_y=True)
        return self.shuffled(x / 16, y, 0.2)

    def mnist(self) -> Split:
        return self._images(self.data / "mnist")

    def fashion_mnist(self) -> Split:
        return self._images(self.fashion)

    def shakespeare(self) -> tuple[Array, Array]:
        """The text as tokens: nine tenths to learn from, and the last tenth."""
        _, tokens = np.unique(np.fromfile(self.file("tinyshakespeare.txt"), np.uint8), return_inverse=True)
        return self.ends(tokens, len(tokens) // 10)

    def show(self, name: str, *rows: Array) -> None:
        """Writes rows of 28x28 images as one picture, if pictures are wanted."""
        if self.pictures:
            self.pictures.mkdir(parents=True, exist_ok=True)
            sheet = np.block([list(row.reshape(-1, 28, 28)[:20]) for row in rows])
            Image.fromarray(np.uint8(255 * (1 - sheet.clip(0, 1)))).save(self.pictures / f"{name}.png")

    def _images(self, folder: Path) -> Split:
        """Images of [1, 28, 28] between 0 and 1, and their classes."""
        x, y = _idx_images(folder, "train")
        if self.validation:
            return Split(x[:-10_000], y[:-10_000], x[-10_000:], y[-10_000:])
        return Split(x, y, *_idx_images(folder, "t10k"))


def _idx_images(folder: Path, part: str) -> tuple[Array, Array]:
    pixels, labels = (
        np.frombuffer(gzip.decompress(_present(folder / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8)
        for name in ("images-idx3", "labels-idx1")
    )
    return pixels[16:].reshape(-1, 1, 28, 28) / np.float32(255), labels[8:].astype(int)


def _present(path: Path) -> Path:
    if not path.is_file():
        raise AbsentDataError(f"{path} is absent")
    return path
