"""What training found out about its data. It is saved with the model, so that later data is read the same way."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from nndsl.errors import ZooError
from nndsl.tensor.program import Array

MATCHINGS = ("words", "exact", "caseless", "loose")
FLOAT32_REACH = 2**13
"""So many spreads from 0, neighbouring float32 values are a thousandth of a spread apart."""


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


@dataclass
class Preparation:
    """`scaling` and `classes` are by layer. `vocabulary` holds the character of each token.

    `columns` is the schema of the training data, as plain JSON that only `nndsl.data` reads. `matching` says which
    spellings of a class or a category are the same name: one of `MATCHINGS`, which `nndsl.data.tables.names` describes.
    `whites` has the value of a white pixel, 1 or 255, for each input that `fit` saw on one of those scales.
    """

    scaling: dict[str, Scaling] = field(default_factory=dict)
    classes: dict[str, list[str]] = field(default_factory=dict)
    vocabulary: str | None = None
    columns: dict[str, Any] | None = None
    matching: str = "words"
    whites: dict[str, int] = field(default_factory=dict)

    def to_json(self) -> dict[str, Any]:
        scaling = {name: [found.centre.tolist(), found.spread.tolist()] for name, found in self.scaling.items()}
        return asdict(replace(self, scaling={})) | {"scaling": scaling}

    def tokens_of(self, text: str) -> Array:
        if self.vocabulary is None:
            raise ZooError("this model was not trained on text, so it takes arrays, not a string")
        numbers = {letter: number for number, letter in enumerate(self.vocabulary)}
        if strangers := set(text) - numbers.keys():
            first = min(map(text.index, strangers))
            line = text.count("\n", 0, first) + 1
            raise ZooError(f"the character {text[first]!r} on line {line} was not in the training text")
        return np.fromiter(map(numbers.__getitem__, text), np.int32, len(text))

    def text_of(self, tokens: Array) -> str:
        assert self.vocabulary is not None
        if tokens.ndim != 1 or tokens.max(initial=-1) >= len(self.vocabulary):
            raise ZooError("the model's vocabulary does not have a character for each of its tokens")
        return "".join(self.vocabulary[token] for token in tokens)
