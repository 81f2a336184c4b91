"""Puts large products with a weight, large look-ups, and the attention among them in bfloat16 or int8.

This is weight quantization with dynamic quantization of the activations: it needs no calibration data.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

from nndsl.passes.quantization import (
    BLOCK_TERMS,
    ColumnLookup,
    Format,
    NarrowAttention,
    NarrowProduct,
    Precision,
    Quantize,
    WidenedProduct,
)
from nndsl.passes.repacking import NarrowMatrix, PlainMatrix, RowStatistic
from nndsl.tensor.bands import UNLIMITED, AttentionForward
from nndsl.tensor.builder import Builder
from nndsl.tensor.contractions import Lookup, Product
from nndsl.tensor.leaves import TiedVariable, Variable
from nndsl.tensor.movement import Transpose, Unfold
from nndsl.tensor.program import Program, Tensor, matrix
from nndsl.tensor.rewriting import rewritten

MOST_PLAIN_WEIGHTS = 2**14
"""The products of one left operand with no more weights than this are quicker than rounding it would be."""
LEAST_SHARED_WEIGHTS = 2**20
"""A second copy of a smaller table does not matter."""
LEAST_TERMS = 32
"""Fewer would be mostly padding."""
COLUMNS_OF_A_VOCABULARY = 16
"""A matrix with so many times as many columns as rows is taken for a language model's head."""


class Narrowing(NamedTuple):
    """What may be narrow. Even in float32, the variables that are `exact_in_bfloat16` are read as that."""

    precision: Precision = "float32"
    exact_in_bfloat16: frozenset[str] = frozenset()
    has_bfloat16_dot: bool = False  # whether the processor multiplies it as it is


def narrow_products(program: Program, narrowing: Narrowing) -> Program:
    """Training and gradients are left alone."""
    if program.updates or any(x.is_derivative for x in program.tensors):
        return program
    derived = program.prologue.updates if program.prologue else {}
    products = [x for x in program.tensors if type(x.primitive) in (Product, Lookup)]
    sources = {x: _Source.of(x.operands[1], derived) for x in products if isinstance(x.operands[1].primitive, Variable)}
    weights = Counter[Tensor]()
    for product in sources:
        weights[product.operands[0]] += product.operands[1].type.size
    large = {x: source for x, source in sources.items() if weights[x.operands[0]] > MOST_PLAIN_WEIGHTS}
    chosen = {x: source for x, source in large.items() if source.is_shared or source.format(narrowing) != "float32"}
    if not chosen:
        return program

    rounds_attention = narrowing.precision != "float32" and narrowing.has_bfloat16_dot

    def rule(build: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        if rounds_attention and (attention := _narrow_attention(tensor)):
            return build.apply(attention, *(new[x] for x in tensor.operands))
        if tensor not in chosen:
            return None
        left, weight = (new[x] for x in tensor.operands)
        source = chosen[tensor]._replace(weight=weight)
        format_ = source.format(narrowing)
        if isinstance(tensor.primitive, Lookup):
            return _column_lookup(left, source.turned(), format_)
        if format_ == "float32":
            return build.apply(Product(), left, source.plain())
        if left.type.channels < LEAST_TERMS:
            return None
        if format_ == "int8" or (narrowing.precision == "bfloat16" and narrowing.has_bfloat16_dot):
            return _quantized_product(left, source, format_)
        return None if left.type.channels % 2 else build.apply(WidenedProduct(), left, source.narrow("bfloat16"))

    narrowed = rewritten(program, rule)
    read = {x.primitive.origin for x in narrowed.tensors if isinstance(x.primitive, Variable)}
    kept = {name: value for name, value in derived.items() if name in read}
    return replace(narrowed, prologue=next(iter(kept.values())).builder.program({}, kept) if kept else None)


class _Source(NamedTuple):
    """The variable that holds the values of a `weight`."""

    weight: Tensor
    name: str
    transposed: bool
    is_shared: bool  # whether it is a large table that a head is tied to, so that one copy should serve both

    @classmethod
    def of(cls, weight: Tensor, derived: Mapping[str, Tensor]) -> "_Source":
        """It looks through a hoisted transpose, which would otherwise be made in float32 first."""
        assert isinstance(weight.primitive, Variable)
        hoisted = derived.get(weight.primitive.name)
        variable = weight.primitive
        if hoisted and hoisted.primitive == Transpose() and isinstance(own := hoisted.operands[0].primitive, Variable):
            variable = own
        is_shared = isinstance(variable, TiedVariable) and weight.type.size >= LEAST_SHARED_WEIGHTS
        return cls(weight, variable.name, variable is not weight.primitive, is_shared)

    @property
    def is_head(self) -> bool:
        return self.weight.type.channels >= COLUMNS_OF_A_VOCABULARY * self.weight.type.positions

    def format(self, narrowing: Narrowing) -> Precision:
        is_exact = narrowing.precision == "float32" and self.name in narrowing.exact_in_bfloat16
        return "bfloat16" if is_exact else narrowing.precision

    def turned(self) -> "_Source":
        return self._replace(weight=self.weight.builder.transpose(self.weight), transposed=not self.transposed)

    def plain(self) -> Tensor:
        copy = PlainMatrix(self._name("float32"), self.weight.type, self.name, self.transposed)
        return self.weight.builder.apply(copy if self.transposed else Variable(self.name, self.weight.type))

    def narrow(self, format_: Format, taps: int = 1, standardized: bool = False) -> Tensor:
        type_ = NarrowMatrix.type_for(self.weight.type, format_, taps)
        name = self._name(format_, taps, standardized)
        return self.weight.builder.apply(
            NarrowMatrix(name, type_, self.name, self.transposed, format_, taps, standardized)
        )

    def statistic(self, which: Literal["mean", "spread"]) -> Tensor:
        type_ = matrix(1, self.weight.type.positions)
        return self.weight.builder.apply(RowStatistic(self._name(which), type_, self.name, self.transposed, which))

    def _name(self, *form: object) -> str:
        return "#".join(map(str, (self.name + ".T" * self.transposed, *form)))


def _narrow_attention(tensor: Tensor) -> NarrowAttention | None:
    """A band's edge would cut through words, which hold two steps, and a stream's single steps would stay float32."""
    plain = tensor.primitive
    if type(plain) is not AttentionForward or plain.band != (UNLIMITED, UNLIMITED) or plain.crosses:
        return None
    has_whole_blocks = tensor.type.channels // plain.heads % BLOCK_TERMS["bfloat16"] == 0
    return NarrowAttention(plain.band, plain.heads) if has_whole_blocks else None


def _column_lookup(numbers: Tensor, source: _Source, format_: Precision) -> Tensor:
    """It is no quicker in int8 than in bfloat16, so it takes that only where a head needs the matrix anyway."""
    format_ = "bfloat16" if format_ == "int8" and not source.is_shared else format_
    standardized = format_ == "int8" and source.is_head
    table = source.plain() if format_ == "float32" else source.narrow(format_, standardized=standardized)
    found = numbers.builder.apply(ColumnLookup(format_, source.weight.type.positions), numbers, table)
    if not standardized:
        return found
    exists = (numbers > -0.5) * (numbers < source.weight.type.channels)
    return found * source.statistic("spread") + exists * source.statistic("mean")


def _quantized_product(left: Tensor, source: _Source, format_: Format) -> Tensor | None:
    """A convolution rounds its image, once, and then slides over that. One with few channels stays as it is."""
    build = left.builder
    product = NarrowProduct(format_)
    if isinstance(unfold := left.primitive, Unfold):
        (image,) = left.operands
        if 2 * image.type.channels >= BLOCK_TERMS[format_]:
            windows = build.apply(unfold, build.apply(Quantize(format_), image))
            return build.apply(product, windows, source.narrow(format_, len(unfold.window.taps)))
        if left.type.positions > 1:
            return None
    if format_ == "int8" and source.is_head:
        # A head's largest inputs meet rows that are nearly constant, whose rounding errors would swamp the logits.
        # So the means go in a float32 product of their own, and the spreads move to the left, as in SmoothQuant.
        rounded = build.apply(Quantize(format_), left * source.statistic("spread"))
        common = build.across("sum", left * source.statistic("mean"))
        return build.apply(product, rounded, source.narrow(format_, standardized=True)) + common
    return build.apply(product, build.apply(Quantize(format_), left), source.narrow(format_))
