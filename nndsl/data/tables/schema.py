"""The schema of a table: each column's kind, inferred once in training, and how the columns feed the layers.

It is saved in the model as `Preparation.columns`, so that all later data is read the same way. The thresholds of the
inference are heuristics, whose effects docs/data.md promises.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from itertools import islice
from typing import TYPE_CHECKING

import msgspec
import numpy as np

from nndsl.data.notes import quoted
from nndsl.data.roles import original, supervised, takes_tokens
from nndsl.data.tables.dates import holds_dates
from nndsl.data.tables.names import column_key
from nndsl.data.tables.numerals import DIGITS, FORMATTED, NUMBER, WITH_UNIT
from nndsl.errors import ZooError, listing
from nndsl.graph.ir import Graph, Layer
from nndsl.runtime.inputs.batch import LARGEST_COUNT
from nndsl.runtime.inputs.pixels import WHITE, PixelDepth
from nndsl.runtime.inputs.preparation import Preparation
from nndsl.runtime.model_file import require, typed

if TYPE_CHECKING:
    from nndsl.data.tables.cells import Cells

KINDS = ("number", "category", "identifier", "time", "text")
FEW = 20  # up to so many distinct texts are categories, even if none comes twice
STRAY_SHARE = 0.02  # words among numbers that are rarer than this are typing errors, not classes
FEWEST_CODES = 3  # among many numbers, so many distinct codes make the column one of identifiers
ZERO_PADDED = re.compile(r"0\d+")
PADDED_FRACTION = re.compile(r"0\d+\.\d+")
CODE = re.compile(r"[A-Za-z].*\d.*|\d+[-/ ]?[A-Z]+\d*")  # such as `A/5 21171` or `85123A`
THREE_WORDS = re.compile("(?s).* .* .*")
POSTCODE = re.compile(r"(.* )?(zip|(zip|post|postal) ?code)")
SURELY_IDENTIFIER = re.compile(r"(.* )?id|idx|index|row(names?)?|#|(unnamed:?|index level) \d+")
PERHAPS_IDENTIFIER = re.compile(r".*id|(.* )?(index|no\.?|nr\.?|number)")


@dataclass(frozen=True)
class Column:
    """How a column is encoded: as a number, with `fill` for a missing one (None refuses it), or one-hot.

    With `tokens`, the `categories` are numbered instead. A `trend` is the number of steps in the moving average that
    the model follows. `layer` is the input that it feeds, if there are several.
    """

    name: str
    fill: float | None = None
    categories: Sequence[str] | None = None
    tokens: bool = False
    trend: int | None = None
    layer: str | None = None

    @property
    def inputs(self) -> list[str]:
        """A title for each unit that it feeds."""
        if self.categories is None or self.tokens:
            return [self.name]
        return [f"{self.name}={name}" for name in self.categories]


@dataclass(frozen=True)
class Schema:
    """docs/model-files.md describes each field. The defaults stand in for those that formats 1 to 4 lack."""

    columns: Sequence[Column] = ()
    predicted: Sequence[str] = ()
    kinds: Mapping[str, str] = field(default_factory=dict)
    missing: Sequence[str] | None = None
    window: int | None = None
    by: str | None = None
    time: Sequence[str] = ()
    gaps: str | None = "ignore"
    forward_fill: bool = False
    ranges: Mapping[str, Sequence[float]] = field(default_factory=dict)
    images: Mapping[str, Sequence[int]] = field(default_factory=dict)
    depths: Mapping[str, PixelDepth] = field(default_factory=dict)

    @classmethod
    def of(cls, preparation: Preparation) -> Schema:
        try:
            schema = typed(preparation.columns or {}, cls)
            require(schema.window is None or 1 <= schema.window <= LARGEST_COUNT, "its window has no length")
            require(all(len(ends) == 2 for ends in schema.ranges.values()), "a range does not have two ends")
            require(all(column.categories or not column.tokens for column in schema.columns), "tokens have no names")
            require(set(schema.kinds.values()) <= set(KINDS), "a column is of no known kind")
        except (ValueError, msgspec.ValidationError) as error:
            raise ZooError(f"the model is damaged: its columns cannot be read: {error}") from None
        return schema

    def save_in(self, preparation: Preparation) -> None:
        preparation.columns = asdict(self)

    def feeding(self, layer: str) -> list[Column]:
        return [column for column in self.columns if column.layer in (None, layer)]

    def states(self, layer: str) -> Sequence[str] | None:
        """The name of each token, for an input that took them from a column."""
        return next((column.categories for column in self.feeding(layer) if column.tokens), None)

    def titles(self, graph: Graph, layer: Layer) -> Sequence[str]:
        """The columns that a layer's units stand for, if any."""
        if layer in supervised(graph):
            return self.predicted and columns_by_layer(supervised(graph), self.predicted)[layer.name]
        if not graph.layers[source := original(graph, layer)].is_input:
            return []
        titles = [title for column in self.feeding(source) for title in column.inputs]
        steps = f", {layer.ahead}" if layer.ahead > 1 else ""
        return [f"next({title}{steps})" for title in titles] if layer.ahead else titles


def trained_depth(preparation: Preparation, layer: str) -> PixelDepth:
    """The scale of an input's pixels. Older files record only a range, and `Model.fit` only the value of white."""
    schema = Schema.of(preparation)
    ends = schema.ranges.get(layer, (0, preparation.whites.get(layer, WHITE)))
    return schema.depths.get(layer) or PixelDepth.of_values(None, *ends)


def infer_kind(name: str, cells: Cells) -> str:
    """One of `KINDS`. A column that should be numbers is called that even if some cell is not, so that it fails."""
    if _has_fractions(cells):
        return "number" if is_numeric(name, cells) else "category"
    distinct, counts = cells.filled
    if holds_dates(cells):
        return "time"
    if is_numeric(name, cells):
        return "identifier" if _identifies_rows(name, cells) else "number"
    if len(distinct) <= max(FEW, counts.sum() / 2):  # each comes twice, on average
        return "category"
    return "text" if 2 * distinct.matches(THREE_WORDS).sum() > len(distinct) else "identifier"


def is_numeric(name: str, cells: Cells) -> bool:
    """Whether a column is meant as numbers, and not as names that may have digits in them."""
    if _has_fractions(cells):  # many values such as `08.5` are measurements of a fixed width; a few are codes
        start = cells[: 10 * FEW]  # mostly settles it, without encoding the whole column
        is_few = cells.is_text and len(start.coded[0]) <= FEW and len(cells.filled[0]) <= FEW
        return not (is_few and len(cells) > FEW and cells.filled[0].matches(PADDED_FRACTION).any())
    distinct, counts = cells.filled
    if POSTCODE.fullmatch(column_key(name)) or (cells.is_text and distinct.matches(ZERO_PADDED).any()):
        return not len(distinct)
    if cells.numbers is not None:
        return True
    if not cells.is_mostly_numbers:
        has_units = len(distinct) > FEW and bool(distinct.matches(WITH_UNIT).all())
        return has_units and len({cell[-1] for cell in distinct}) == 1
    is_number = distinct.matches(NUMBER)
    is_word = ~(is_number | distinct.matches(FORMATTED))
    if (is_number != distinct.matches(DIGITS)).any():  # names have no signs or fractions
        return True
    if len(distinct) > FEW:
        return bool(distinct[is_word].matches(CODE).sum() < FEWEST_CODES)
    return bool(counts[is_word].sum() <= max(1, STRAY_SHARE * counts.sum()))  # else classes such as 0, 1, 2 and `3+`


def _has_fractions(cells: Cells) -> bool:
    return cells.numbers is not None and bool((cells.numbers > np.floor(cells.numbers)).any())


def code_among(cells: Cells) -> str | None:
    """Among numbers that recur, one that is spelled as only a code needs to be: `008.45`, or `1.10` beside `1.1`."""
    if not cells.is_text or 2 * len(cells.filled[0]) > len(cells):
        return None
    texts = set(cells.filled[0])
    longer = (text for text in texts if re.fullmatch(r"\d+\.\d*[1-9]0+", text) and text.rstrip("0") in texts)
    return min([*filter(PADDED_FRACTION.fullmatch, texts), *longer], default=None)


def _identifies_rows(name: str, cells: Cells) -> bool:
    """Whether whole numbers only tell the rows apart. A network would learn them by heart."""
    distinct, counts = cells.filled
    if cells.numbers is None or len(distinct) < 2 or counts.sum() < len(cells) or cells.numbers.min() < 0:
        return False
    key = column_key(name)
    is_many = len(distinct) > FEW
    is_unique = len(distinct) == len(cells)
    is_next = np.diff(cells.numbers) == 1
    if SURELY_IDENTIFIER.fullmatch(key):
        return is_many or is_unique
    if PERHAPS_IDENTIFIER.fullmatch(key):
        return bool(is_many and (is_unique or is_next.mean() > 0.5))
    return bool(is_many and cells.numbers[0] in (0, 1) and is_next.all())


def columns_named_after(layers: Sequence[Layer], names: Sequence[str]) -> dict[str, list[str]]:
    """For each layer `a`, the columns like `a`, `a_0`, `a[0]` or `a.width`, by number. Empty if a layer has none."""
    patterns = {layer.name: re.compile(rf"{re.escape(column_key(layer.name))}($|[ .:-])") for layer in layers}
    found: dict[str, list[str]] = {layer.name: [] for layer in layers}
    for name in sorted(names, key=lambda name: [int(digits) for digits in re.findall(r"\d{1,18}", name)]):
        if owners := [owner for owner, pattern in patterns.items() if pattern.match(column_key(name))]:
            found[max(owners, key=len)].append(name)
    return found if all(found.values()) else {}


def columns_by_layer(layers: Sequence[Layer], names: Sequence[str]) -> dict[str, list[str]]:
    """Shares columns among several inputs, or several outputs: by name if every layer has some, and else in order."""
    if len(layers) == 1:
        return {layers[0].name: list(names)}
    if found := columns_named_after(layers, names):
        return found
    widths = [1 if len(names) == len(layers) else _width(layer) for layer in layers]
    if sum(widths) != len(names):
        first = layers[0].name
        hint = f"name each column after its layer, as in `{first}` or `{first}_0`, or list them in the layers' order"
        owners = listing(layer.name for layer in layers)
        raise ZooError(f"cannot tell which of {quoted(*names)} belong to which of {owners}", hint=hint)
    remaining = iter(names)
    return {layer.name: list(islice(remaining, width)) for layer, width in zip(layers, widths, strict=True)}


def _width(layer: Layer) -> int:
    is_one = takes_tokens(layer) or layer.cell.final_function == "softmax"
    return 1 if is_one else math.prod(size or 1 for size in layer.shape or ())
