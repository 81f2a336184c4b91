"""The rows of the table: what is timed, how answers are compared, and how much work there is."""

import importlib
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from benchmarks.libraries.runner import Runner
from benchmarks.pretrained.sources import (
    ITEM_BYTES,
    MINILM,
    SMOLLM,
    Sources,
    config_of,
    tokenizer_of,
    weight_bytes,
    weights_of,
)
from benchmarks.timing import median_seconds

COUNTING = "1, 2, 3, 4,"
"""The model is so sure how this goes on that rounding changes no token, at any precision."""
TRIAL_SECONDS = 0.1


@dataclass(frozen=True, eq=False)
class Row:
    """`ids` is (batch, time), and `lengths` has the tokens of each row that are not padding."""

    name: str
    precision: str
    sources: Sources
    ids: np.ndarray
    lengths: np.ndarray

    model: ClassVar[str]
    libraries: ClassVar[tuple[str, ...]]
    targets: ClassVar[dict[str, float]]
    tolerances: ClassVar[dict[str, float]]
    is_memory_bound: ClassVar[bool] = False

    def prepare(self, library: str, threads: int) -> Runner | None:
        """The library's quickest set-up, if it has any at this precision. Making each has warmed it."""
        setups = importlib.import_module(f"benchmarks.pretrained.libraries.{library}").setups(self, threads)
        if library == "nndsl":
            return next(setups)
        return min(setups, key=lambda runner: median_seconds(runner.work, TRIAL_SECONDS), default=None)

    def distance(self, ours: Any, theirs: Any) -> float:
        """From 0 for equal answers, to about 1 for unrelated ones."""
        raise NotImplementedError

    def tokens(self) -> int:
        return int(self.lengths.sum())

    def operations(self) -> float:
        """Those of the layers' matrices and of attention, on the tokens that are not padding."""
        config = config_of(self.model)
        matrices = sum(weight.size for key, weight in weights_of(self.model).items() if ".layer" in key)
        pairs = float((self.lengths**2).sum()) / (2 if self.model == SMOLLM else 1)  # causal attention takes half
        return 2 * matrices * self.tokens() + 4 * pairs * config["hidden_size"] * config["num_hidden_layers"]


class Encoding(Row):
    """Sentence vectors, of unit length. The distance is one less the least cosine."""

    model = MINILM
    libraries = ("onnxruntime", "openvino")
    targets: ClassVar = dict.fromkeys(ITEM_BYTES, 1.5)
    tolerances: ClassVar = {"float32": 1e-5, "bfloat16": 0.01, "int8": 0.1}

    def distance(self, ours: np.ndarray, theirs: np.ndarray) -> float:
        return 1 - least_cosine(ours, theirs)

    @property
    def is_ragged(self) -> bool:
        return bool(self.lengths.min() < self.ids.shape[1])


class Prompt(Row):
    """The first token after a prompt. The answer is the chance of each, and the distance their total variation."""

    model = SMOLLM
    libraries = ("llama_cpp", "ctranslate2")
    targets: ClassVar = {"bfloat16": 2, "int8": 2}
    tolerances: ClassVar = {"float32": 0.01, "bfloat16": 0.05, "int8": 0.3}  # llama.cpp's KV cache is float16
    steps = 1

    def distance(self, ours: np.ndarray, theirs: np.ndarray) -> float:
        return float(np.abs(ours - theirs).sum() / 2)


@dataclass(frozen=True, eq=False)
class Decoding(Prompt):
    """Greedy tokens after a short prompt. The distance is the share that differ."""

    steps: int

    tolerances: ClassVar = dict.fromkeys(ITEM_BYTES, 0)
    is_memory_bound = True

    def distance(self, ours: np.ndarray, theirs: np.ndarray) -> float:
        return float(np.mean(np.not_equal(ours, theirs)))

    def tokens(self) -> int:
        return self.steps

    def bytes_read(self) -> int:
        """Each step reads every weight, since the embedding is also the last layer."""
        return self.steps * weight_bytes(self.model, self.precision)


def least_cosine(some: np.ndarray, others: np.ndarray) -> float:
    some, others = (np.float64(x) / np.linalg.norm(np.float64(x), axis=1, keepdims=True) for x in (some, others))
    return float((some * others).sum(1).min())


def row_of(kind: str, size: tuple[int, ...], precision: str, sources: Sources) -> Row:
    def whole(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return ids, np.full(len(ids), ids.shape[1])

    if kind == "decode":
        ids = np.array(tokenizer_of(SMOLLM).encode([COUNTING]))
        return Decoding(f"SmolLM2, decoding {size[0]} tokens", precision, sources, *whole(ids), *size)
    if kind == "prompt":
        ids = sources.tokens(SMOLLM, 1, *size)
        return Prompt(f"SmolLM2, a prompt of {size[0]} tokens", precision, sources, *whole(ids))
    if kind == "ragged":
        ids, lengths = sources.sentences(*size)
        name = f"MiniLM, {len(ids)} sentences of {lengths.min()} to {lengths.max()} tokens"
        return Encoding(name, precision, sources, ids, lengths)
    rows, length = (1, *size)[-2:]
    name = f"MiniLM, one query of {length} tokens" if kind == "query" else f"MiniLM, {rows} x {length} tokens"
    return Encoding(name, precision, sources, *whole(sources.tokens(MINILM, rows, length)))
