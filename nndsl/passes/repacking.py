"""Variables that are copies of others, in the forms that narrow products read.

They are converted in NumPy, a piece at a time, straight from wherever the source lies. So a model whose weights are in
a mapped file never holds them as float32.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

import ml_dtypes
import numpy as np

from nndsl.passes.layout import divide_up, round_up
from nndsl.passes.quantization import BLOCK_TERMS, BLOCK_WORDS, ZERO_POINT, Format, in_blocks, int8_levels
from nndsl.tensor.leaves import Variable
from nndsl.tensor.program import Array, Type, matrix

PIECE_VALUES = 2**17
"""The temporaries of a piece stay in L2."""
PIECE_MULTIPLE = 64
"""A piece has whole blocks of terms, and whole panels."""
SAMPLED_RUNS = 8
SAMPLED_COLUMNS = 64
"""In each run. Any mean and spread of a row give the same product, so a sample will do, which touches few pages."""
LEAST_SPREAD = 1 / 16
"""Of the median. A row that the sample underrates must not take all the levels of the columns that it missed."""

Piece = tuple[int, int, Array]
"""Its first row, its first column, and its values or words."""


def pieces_of(values: Array, by_columns: bool = False, size: int = PIECE_VALUES) -> Iterator[Piece]:
    """Cuts a matrix across the axis whose stride is longer, so that each piece lies in one stretch of a file."""
    by_columns = by_columns or abs(values.strides[1]) > abs(values.strides[0])
    length, other = values.shape[::-1] if by_columns else values.shape
    step = round_up(divide_up(size, other), PIECE_MULTIPLE)
    for start in range(0, length, step):
        yield (0, start, values[:, start : start + step]) if by_columns else (start, 0, values[start : start + step])


@dataclass(frozen=True)
class Repacked(Variable):
    """Made from the variable `source`, or from its transpose. A store keeps one copy for all its programs."""

    source: str
    transposed: bool

    @property
    def origin(self) -> str:
        return self.source

    def pieces(self, source: Array) -> Iterator[Piece]:
        raise NotImplementedError

    def value(self, variables: Mapping[str, Array]) -> Array:
        pieces = list(self.pieces(variables[self.source]))
        whole = np.zeros((self.declared.positions, self.declared.channels), pieces[0][2].dtype)
        for row, column, piece in pieces:
            whole[row : row + piece.shape[0], column : column + piece.shape[1]] = piece
        return whole


class PlainMatrix(Repacked):
    """In float32."""

    def pieces(self, source: Array) -> Iterator[Piece]:
        for row, column, piece in pieces_of(source.T if self.transposed else source):
            yield row, column, piece.astype(np.float32, copy=False)


@dataclass(frozen=True)
class RowStatistic(Repacked):
    """The mean, or the spread, of each row of the source, side by side."""

    which: Literal["mean", "spread"]

    def pieces(self, source: Array) -> Iterator[Piece]:
        yield 0, 0, _row_statistics(source.T if self.transposed else source)[self.which][None]


@dataclass(frozen=True)
class NarrowMatrix(Repacked):
    """Words of a narrow format. The rows for each of a window's `taps` are padded to whole blocks.

    In int8 a last row has each column's scale. If it is `standardized`, each row of the source has first lost its mean,
    and been divided by its spread.
    """

    format: Format
    taps: int
    standardized: bool
    is_compact = True

    @staticmethod
    def type_for(source: Type, format_: Format, taps: int) -> Type:
        blocks = taps * divide_up(source.positions // taps, BLOCK_TERMS[format_])
        return matrix(blocks * BLOCK_WORDS + (format_ == "int8"), source.channels)

    def pieces(self, source: Array) -> Iterator[Piece]:
        whole = source.T if self.transposed else source
        statistics = _row_statistics(whole) if self.standardized else None
        for row, column, piece in pieces_of(whole, by_columns=self.format == "int8" or self.taps > 1):
            if self.format == "bfloat16":
                yield row // 2, column, self._by_column(piece.T.astype(ml_dtypes.bfloat16, copy=False)).view("u4").T
                continue
            values = piece.T.astype(np.float32, order="C")
            if statistics:
                values -= statistics["mean"]
                values /= statistics["spread"]
            levels, scales = int8_levels(self._by_column(values))
            yield 0, column, (levels.view(np.uint8) ^ ZERO_POINT).view("u4").T
            yield self.declared.positions - 1, column, scales.view("u4").T

    def _by_column(self, columns: Array) -> Array:
        return in_blocks(columns.reshape(len(columns), self.taps, -1), self.format).reshape(len(columns), -1)


def _row_statistics(whole: Array) -> dict[str, Array]:
    starts = range(0, whole.shape[1], divide_up(whole.shape[1], SAMPLED_RUNS))
    sample = np.hstack([whole[:, start : start + SAMPLED_COLUMNS] for start in starts]).astype(np.float32, order="C")
    spread = sample.std(1)
    return {"mean": sample.mean(1), "spread": np.maximum(spread, LEAST_SPREAD * (np.median(spread) or 1))}
