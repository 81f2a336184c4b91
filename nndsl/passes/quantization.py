"""The narrow formats of a product's operands, as primitives with their NumPy meanings.

Neighbouring terms of a sum share a 32-bit *word*, two in bfloat16 and four in int8, as dot-product instructions want
them (the VNNI layout). A word takes the place of a float32, so narrow tensors are laid out and scheduled like any
other. To the interpreter, a word is its bits as a whole number.

In int8, a matrix has a scale for each column, and a left operand one for each block of 64 values. With one scale for a
whole row, the outliers among a language model's activations would leave few levels for the rest.
"""

from dataclasses import dataclass
from typing import Literal

import ml_dtypes
import numpy as np

from nndsl.passes.layout import divide_up
from nndsl.tensor.bands import AttentionForward
from nndsl.tensor.contractions import Lookup, Product
from nndsl.tensor.program import Array, Extents, Primitive, Type

Format = Literal["bfloat16", "int8"]
Precision = Literal["float32", Format]
TERMS_IN_A_WORD = {"float32": 1, "bfloat16": 2, "int8": 4}
BLOCK_WORDS = 16
"""Terms are padded with zeros to whole blocks of so many words: a cache line."""
BLOCK_TERMS = {name: terms * BLOCK_WORDS for name, terms in TERMS_IN_A_WORD.items()}
LEFT_BLOCK_WORDS = {"bfloat16": BLOCK_WORDS, "int8": BLOCK_WORDS + 2}
"""In a left operand, an int8 block is followed by its scale, and by its sum times `-ZERO_POINT`."""
LARGEST_LEVEL = 127
ZERO_POINT = 128
"""What is added to each int8 weight. One factor of VNNI's product must be unsigned."""
LEAST_PEAK = 1e-30
"""Stands for a largest magnitude of 0 in a division."""


@dataclass(frozen=True)
class Quantize(Primitive):
    """Rounds the channels of a left operand to a narrow format."""

    format: Format

    def type(self, *operands: Type) -> Type:
        blocks = divide_up(operands[0].channels, BLOCK_TERMS[self.format])
        return operands[0].sized(channels=blocks * LEFT_BLOCK_WORDS[self.format])

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        values = in_blocks(operands[0].astype(np.float32), self.format)
        if self.format == "bfloat16":
            return values.astype(ml_dtypes.bfloat16).view(np.uint32).astype(np.float64)
        levels, scales = int8_levels(values.reshape(*values.shape[:3], -1, BLOCK_TERMS["int8"]))
        offsets = -ZERO_POINT * levels.sum(-1, np.int32, keepdims=True)
        words = np.concatenate([x.view(np.uint32) for x in (levels, scales, offsets)], -1)
        return words.reshape(*values.shape[:3], -1).astype(np.float64)


@dataclass(frozen=True)
class NarrowProduct(Product):
    """The product of a `Quantize`, or of a window over one, and a `NarrowMatrix`. Its sums are float32."""

    format: Format

    def type(self, *operands: Type) -> Type:
        return operands[0].sized(channels=operands[1].channels)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        x, weights = (np.ascontiguousarray(each, np.uint32) for each in (operands[0], operands[1][0, 0].T))
        if self.format == "bfloat16":
            return np.asarray(_from_pairs(x) @ _from_pairs(weights).T)
        blocks = x.reshape(*x.shape[:3], -1, LEFT_BLOCK_WORDS["int8"])
        scales = blocks[..., BLOCK_WORDS, None].view(np.float32).astype(np.float64)
        values = (blocks[..., :BLOCK_WORDS].view(np.int8) * scales).reshape(*x.shape[:3], -1)
        return np.asarray(values @ _from_bytes(weights).T)


class WidenedProduct(Product):
    """A float32 product, whose `NarrowMatrix` of bfloat16 is widened as it is read."""

    def type(self, *operands: Type) -> Type:
        return operands[0].sized(channels=operands[1].channels)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        x, weights = operands
        return np.asarray(x @ _from_pairs(weights[0, 0].T).T[: x.shape[3]])


DENSE_PRODUCTS = (Product, NarrowProduct, WidenedProduct)


@dataclass(frozen=True)
class ColumnLookup(Lookup):
    """Picks a column, of so many `channels`, of a matrix as a product reads it. So a tied head shares its table."""

    format: Precision
    channels: int

    def type(self, *operands: Type) -> Type:
        return operands[0].sized(channels=self.channels)

    def evaluate(self, extents: Extents, *operands: Array) -> Array:
        words = operands[1][0, 0].T
        widen = {"bfloat16": _from_pairs, "int8": _from_bytes}.get(self.format)
        columns = widen(words) if widen else words
        return super().evaluate(extents, operands[0], columns[None, None, :, : self.channels])


class NarrowAttention(AttentionForward):
    """Over whole sequences, with heads of whole blocks. A kernel may round all its factors to bfloat16."""


def int8_levels(values: Array) -> tuple[Array, Array]:
    """Symmetric quantization of float32 along the last axis: the levels, and the scales that they stand for."""
    peaks = np.maximum(values.max(-1, keepdims=True), -values.min(-1, keepdims=True))
    levels = values * (LARGEST_LEVEL / np.maximum(peaks, np.float32(LEAST_PEAK)))
    return np.rint(levels, out=levels).astype(np.int8), peaks * np.float32(1 / LARGEST_LEVEL)


def in_blocks(values: Array, format_: Format) -> Array:
    """In C order, with the last axis padded to whole blocks."""
    missing = -values.shape[-1] % BLOCK_TERMS[format_]
    return np.ascontiguousarray(np.pad(values, [(0, 0)] * (values.ndim - 1) + [(0, missing)]) if missing else values)


def _from_pairs(words: Array) -> Array:
    return np.asarray(np.ascontiguousarray(words, np.uint32).view(ml_dtypes.bfloat16), np.float64)


def _from_bytes(columns: Array) -> Array:
    words = np.ascontiguousarray(columns, np.uint32)
    return np.asarray((words[:, :-1].view(np.uint8) - float(ZERO_POINT)) * words[:, -1:].view(np.float32))
