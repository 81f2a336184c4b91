"""Puts large products with a weight, and large look-ups, in bfloat16 or int8. All else stays float32.

This is weight quantization with dynamic quantization of the activations: it needs no calibration data.
"""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal, NamedTuple

from nndsl.passes.quantization import BLOCK_TERMS, Format, NarrowProduct, Quantize, WidenedLookup, WidenedProduct
from nndsl.passes.repacking import NarrowMatrix, RowStatistic
from nndsl.tensor.builder import Builder
from nndsl.tensor.contractions import Lookup, Product
from nndsl.tensor.leaves import Variable
from nndsl.tensor.movement import Transpose, Unfold
from nndsl.tensor.program import Program, Tensor, matrix
from nndsl.tensor.rewriting import rewritten

Precision = Literal["float32", "bfloat16", "int8"]
MOST_PLAIN_WEIGHTS = 2**14
"""The products of one left operand with no more weights than this are quicker than rounding it would be."""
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
    is_wanted = narrowing.precision != "float32" or narrowing.exact_in_bfloat16
    if not is_wanted or program.updates or any(x.is_derivative for x in program.tensors):
        return program
    derived = program.prologue.updates if program.prologue else {}
    products = [x for x in program.tensors if type(x.primitive) in (Product, Lookup)]
    products = [x for x in products if isinstance(x.operands[1].primitive, Variable)]
    weights = Counter[Tensor]()
    for product in products:
        weights[product.operands[0]] += product.operands[1].type.size
    large = {x for x in products if weights[x.operands[0]] > MOST_PLAIN_WEIGHTS}

    def rule(build: Builder, tensor: Tensor, new: Mapping[Tensor, Tensor]) -> Tensor | None:
        if tensor not in large:
            return None
        left, weight = (new[x] for x in tensor.operands)
        source = _Source.of(weight, derived)
        if narrowing.precision == "float32" and source.name not in narrowing.exact_in_bfloat16:
            return None
        if isinstance(tensor.primitive, Lookup):
            by_columns = _Source(build.transpose(weight), source.name, not source.transposed)
            return build.apply(WidenedLookup(tensor.type.channels), left, by_columns.narrow("bfloat16"))
        if left.type.channels < LEAST_TERMS:
            return None
        if narrowing.precision == "int8" or (narrowing.precision == "bfloat16" and narrowing.has_bfloat16_dot):
            return _quantized_product(left, source, narrowing.precision)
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

    @classmethod
    def of(cls, weight: Tensor, derived: Mapping[str, Tensor]) -> "_Source":
        """It looks through a hoisted transpose, which would otherwise be made in float32 first."""
        assert isinstance(weight.primitive, Variable)
        hoisted = derived.get(weight.primitive.name)
        if hoisted and hoisted.primitive == Transpose() and isinstance(own := hoisted.operands[0].primitive, Variable):
            return cls(weight, own.name, True)
        return cls(weight, weight.primitive.name, False)

    def narrow(self, format_: Format, taps: int = 1, standardized: bool = False) -> Tensor:
        type_ = NarrowMatrix.type_for(self.weight.type, format_, taps)
        name = self._name(format_, taps, standardized)
        return self.weight.builder.apply(NarrowMatrix(name, type_, *self[1:], format_, taps, standardized))

    def statistic(self, which: Literal["mean", "spread"]) -> Tensor:
        type_ = matrix(1, self.weight.type.positions)
        return self.weight.builder.apply(RowStatistic(self._name(which), type_, *self[1:], which))

    def _name(self, *form: object) -> str:
        return "#".join(map(str, (self.name + ".T" * self.transposed, *form)))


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
    if format_ == "int8" and source.weight.type.channels >= COLUMNS_OF_A_VOCABULARY * left.type.channels:
        # A head's largest inputs meet rows that are nearly constant, whose rounding errors would swamp the logits.
        # So the means go in a float32 product of their own, and the spreads move to the left, as in SmoothQuant.
        rounded = build.apply(Quantize(format_), left * source.statistic("spread"))
        common = build.across("sum", left * source.statistic("mean"))
        return build.apply(product, rounded, source.narrow(format_, standardized=True)) + common
    return build.apply(product, build.apply(Quantize(format_), left), source.narrow(format_))
