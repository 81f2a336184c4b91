"""What training found out about its data. It is saved with the model, so that later data is read the same way."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from nndsl.errors import ZooError
from nndsl.memory import check_memory
from nndsl.runtime.inputs.pixels import Framing
from nndsl.runtime.inputs.tokenizer import Tokenizer
from nndsl.tensor.program import Array

MATCHINGS = ("words", "exact", "caseless", "loose")
FLOAT32_REACH = 2**13
"""So many spreads from 0, neighbouring float32 values are a thousandth of a spread apart."""
NEWER_FIELDS = {"texts": 6, "sample_rate": 6, "tokenizer": 7, "framing": 7}
"""The format that brought each. They are left out of a file while they are empty, so that it can keep an older one."""
START, END = "\x02", "\x03"
"""The tokens around a text that a model writes: ASCII's "start of text" and "end of text"."""


@dataclass(frozen=True, eq=False)
class Scaling:
    """The network works on `(value - centre) / spread`. Both broadcast to the layer's shape."""

    centre: Array
    spread: Array

    @property
    def offset(self) -> float:
        """The greatest distance of a centre from 0, in spreads. Its digits are those that the values share."""
        return float(np.abs(self.centre / self.spread).max(initial=0))

    @property
    def needs_float64(self) -> bool:
        """Whether float32 would blur the differences between the unscaled values, as it does those of timestamps."""
        return self.offset > FLOAT32_REACH

    def applied(self, values: Array, dtype: np.dtype[Any], out: Array | None = None) -> Array:
        """Centres before it rounds to `dtype`, which keeps the small differences between large values."""
        scaled: Array = np.empty(values.shape, dtype) if out is None else out
        np.subtract(values, self.centre, out=scaled, casting="unsafe")
        scaled /= self.spread.astype(dtype)
        return scaled

    def undone(self, values: Array) -> Array:
        return np.asarray(values * self.spread + self.centre)


@dataclass(frozen=True)
class TextInput:
    """One side of a table of text pairs: its column, the character of each token, and its longest text in training."""

    column: str
    vocabulary: str
    longest: int


@dataclass
class Preparation:
    """`scaling` and `classes` are by layer. `vocabulary` holds the character of each token of a single text, and
    `texts` has the source's input and the target's, for pairs of texts.

    `columns` is the schema of the training data, as plain JSON that only `nndsl.data` reads. `matching` says which
    spellings of a class or a category are the same name: one of `MATCHINGS`, which `nndsl.data.tables.names` describes.
    `whites` has the value of a white pixel, 1 or 255, for each input that `fit` saw on one of those scales.
    `sample_rate` is that of the audio that it was trained on, in Hz.
    A pretrained model has the `tokenizer` of its texts, or the `framing` of its photos.
    """

    scaling: dict[str, Scaling] = field(default_factory=dict)
    classes: dict[str, list[str]] = field(default_factory=dict)
    vocabulary: str | None = None
    columns: dict[str, Any] | None = None
    matching: str = "words"
    whites: dict[str, int] = field(default_factory=dict)
    texts: dict[str, TextInput] = field(default_factory=dict)
    sample_rate: int | None = None
    tokenizer: Tokenizer | None = None
    framing: Framing | None = None

    def to_json(self) -> dict[str, Any]:
        scaling = {name: [found.centre.tolist(), found.spread.tolist()] for name, found in self.scaling.items()}
        fields = asdict(replace(self, scaling={})) | {"scaling": scaling}
        return {name: value for name, value in fields.items() if value or name not in NEWER_FIELDS}

    def vocabulary_of(self, layer: str | None) -> str | None:
        return self.texts[layer].vocabulary if layer in self.texts else self.vocabulary

    def rows_of(self, layer: str, texts: Sequence[str] | Array) -> tuple[Array, Array]:
        """The tokens of each text, padded to the longest, and their lengths."""
        lengths = np.fromiter(map(len, texts), int)
        shape = len(lengths), int(lengths.max(initial=0))
        check_memory(5 * shape[0] * shape[1], f"{shape[0]:,} texts, padded to {shape[1]:,} characters,")
        if strangers := set("".join(texts)).difference(self.vocabulary_of(layer) or "".join(texts)):
            raise ZooError(f"the character {min(strangers)!r} was not in the training texts for `{layer}`")
        tokens = np.zeros(shape, np.int32)
        tokens[np.arange(shape[1]) < lengths[:, None]] = self.tokens_of("".join(texts), layer)
        return tokens, lengths

    def tokens_of(self, text: str, layer: str | None = None) -> Array:
        if (vocabulary := self.vocabulary_of(layer)) is None:
            raise ZooError("this model was not trained on text, so it takes arrays, not a string")
        numbers = {letter: number for number, letter in enumerate(vocabulary)}
        if strangers := set(text) - numbers.keys():
            first = min(map(text.index, strangers))
            line = text.count("\n", 0, first) + 1
            raise ZooError(f"the character {text[first]!r} on line {line} was not in the training text")
        return np.fromiter(map(numbers.__getitem__, text), np.int32, len(text))

    def text_of(self, tokens: Array, layer: str | None = None) -> str:
        vocabulary = self.vocabulary_of(layer)
        assert vocabulary is not None
        if tokens.ndim != 1 or tokens.max(initial=-1) >= len(vocabulary):
            raise ZooError("the model's vocabulary does not have a character for each of its tokens")
        return "".join(vocabulary[token] for token in tokens)
