"""The models, the text that they are given, and the folder that keeps their conversions."""

import json
import re
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from nndsl.runtime.inputs.tokenizer import Tokenizer
from nndsl.runtime.tensor_files import mapped_tensors

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
DISTILGPT2 = "distilbert/distilgpt2"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MINILM_ONNX = "Xenova/all-MiniLM-L6-v2"
ITEM_BYTES = {"float32": 4, "bfloat16": 2, "int8": 1}
LONGEST_SENTENCE = 128  # in tokens: the length at which MiniLM was trained
CHARACTERS = 200_000  # the start of the text, which holds more tokens and sentences than any row takes


def short(name: str) -> str:
    return name.partition("/")[2]


@cache
def file_of(name: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download(name, file))


@cache
def config_of(name: str) -> dict[str, Any]:
    return json.loads(file_of(name, "config.json").read_bytes())


def tokenizer_of(name: str, longest: int | None = None) -> Tokenizer:
    return Tokenizer(file_of(name, "tokenizer.json").read_text("utf-8"), longest)


def weights_of(name: str) -> dict[str, np.ndarray]:
    """Mapped from the file, in its own type. GPT-2's also holds its causal masks, which are no weights."""
    tensors, _ = mapped_tensors(file_of(name, "model.safetensors"))
    return {key: tensor for key, tensor in tensors.items() if not key.endswith(".attn.bias")}


def weight_bytes(name: str, precision: str) -> int:
    """A weight that is narrower in its file counts at that size: nndsl keeps it so."""
    return sum(weight.size * min(weight.itemsize, ITEM_BYTES[precision]) for weight in weights_of(name).values())


@dataclass(frozen=True)
class Sources:
    text_file: Path
    conversions: Path

    def _text(self) -> str:
        return self.text_file.read_text("utf-8")[:CHARACTERS]

    def tokens(self, name: str, rows: int, length: int) -> np.ndarray:
        """The start of the text, cut into rows."""
        ids = tokenizer_of(name).encode([self._text()])[0]
        if len(ids) < rows * length:
            raise SystemExit(f"{rows} x {length} tokens are more than the {len(ids)} that are read of {self.text_file}")
        return np.reshape(ids[: rows * length], (rows, length))

    def sentences(self, count: int, first: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """MiniLM's tokens for some of the text's sentences, padded, and their lengths."""
        chosen = re.split(r"(?<=[.?!])\s+", self._text())[first : first + count]
        return tokenizer_of(MINILM, LONGEST_SENTENCE).rows(chosen)

    def converted(self, file: str, convert: Callable[[Path], object]) -> Path:
        """`convert` writes a file, with any companions, or a folder. An interrupted one leaves nothing."""
        folder = self.conversions / file
        if not folder.exists():
            self.conversions.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self.conversions) as drafts:
                (draft := Path(drafts, file)).mkdir()
                convert(draft / file)
                draft.rename(folder)
        return folder / file
