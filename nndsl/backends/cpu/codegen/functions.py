"""The elementwise functions on vectors. In float32 they are series in vector arithmetic, good to a few last bits.

float64 calls the C library lane by lane.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce

from llvmlite import ir

from nndsl.backends.cpu.codegen.emitter import INDEX, Value
from nndsl.tensor.elementwise import mix_hash

LN2_HIGH = 0.693359375  # so few bits that a whole multiple of it is exact
LN2_LOW = math.log(2) - LN2_HIGH
ROUNDER = 1.5 * 2**23  # adding it leaves the nearest whole number in the low bits
SMALLEST_EXPONENT = -87.3  # below it, exp is denormal in float32
LARGEST_EXPONENT = 88.7228  # above it, exp overflows
CURRENT_ROUNDING = 4  # `_MM_FROUND_CUR_DIRECTION`
SQRT_HALF_BITS = 0x3F3504F3  # of sqrt(1/2) as a float32, whose exponent has the bias 127 and lies above 23 bits
EXP_SERIES = [0.49999997, 0.16666543, 0.0416672, 0.008366557, 0.0013882514]
"""A minimax fit of (exp(x) - 1 - x) / x^2 within log(2) / 2 of 0: exp(x) - 1 is right to 2e-8 of itself."""
TANH_REACH = 8  # beyond it, tanh is within two last bits of 1
TANH_NUMERATOR = [1, 0.134467945, 0.00357431266, 2.19391131e-05, 1.52924446e-08]
TANH_DENOMINATOR = [1, 0.467801243, 0.0261748005, 0.000341571751, 8.54768814e-07]
"""In x^2: a minimax fit of tanh(x) / x within `TANH_REACH`, right to 7e-9 of itself."""
SINE_SERIES = [(-1) ** n / math.factorial(2 * n + 1) for n in range(7)]
ERF_REACH = 3.92  # beyond it, erf rounds to 1
ERF_NUMERATOR = [1.12837911, 0.190407291, 0.0527488366, 0.00376565382, 0.000284883805, 2.05008405e-06]
ERF_DENOMINATOR = [1, 0.502076805, 0.114109457, 0.0149692902, 0.00116254494, 3.80917372e-05]
"""In x^2: a minimax fit of erf(x) / x within `ERF_REACH`, right to 2e-8 of itself."""


def _series(x: Value, coefficients: Sequence[float]) -> Value:
    """Estrin's scheme: pairing the terms first shortens the chain of dependent steps."""
    terms = [x.like(coefficient) for coefficient in coefficients]
    while len(terms) > 1:
        pairs = [x.fma(high, low) for low, high in zip(terms[::2], terms[1::2], strict=False)]
        terms = pairs + terms[2 * len(pairs) :]
        x = x * x
    return terms[0]


def _reduced(x: Value, by_parts: bool) -> tuple[Value, Value]:
    """Range reduction: exp(x) = 2 ** n * exp(r). Gives n + `ROUNDER`, and r.

    `by_parts` takes log(2) away in two parts, as Cody and Waite do.
    """
    rounded = x.fma(1 / math.log(2), ROUNDER)
    whole = rounded - ROUNDER
    reduced = x
    for part in (LN2_HIGH, LN2_LOW) if by_parts or not x.emitter.target.has_fma else (math.log(2),):
        reduced = whole.fma(-part, reduced)
    return rounded, reduced


def _expm1(reduced: Value) -> Value:
    """exp(r) - 1, for an r that `_reduced` gives."""
    square = reduced * reduced
    second, third, fourth, fifth, sixth = EXP_SERIES
    higher = square.fma(sixth, reduced.fma(fifth, fourth))
    return square.fma(square.fma(higher, reduced.fma(third, second)), reduced)


def _exp_in_range(x: Value, halved: bool = False) -> Value:
    """exp of a clamped x. If `halved` it gives half of that, so that 2 ** n has an exponent at the top of the range."""
    rounded, reduced = _reduced(x, by_parts=halved)
    scale = ((rounded.bits_as(x.emitter.indexes) + (127 - halved)) << 23).bits_as(x.type)
    return scale.fma(_expm1(reduced), scale)


def _exp(x: Value) -> Value:
    emit = x.emitter
    if emit.vector_bytes == 64:  # AVX-512 scales by a power of two in one instruction, which also overflows rightly
        rounded, reduced = _reduced(x.at_least(2 * SMALLEST_EXPONENT).at_most(2 * LARGEST_EXPONENT), by_parts=True)
        unmasked = x, emit.constant(-1, ir.IntType(emit.lanes)), emit.constant(CURRENT_ROUNDING, INDEX)
        parts = _expm1(reduced) + 1, rounded - ROUNDER
        return emit.named("llvm.x86.avx512.mask.scalef.ps.512", x.type, *parts, *unmasked)
    half = _exp_in_range(x.at_least(SMALLEST_EXPONENT).at_most(LARGEST_EXPONENT), halved=True)
    return (x > LARGEST_EXPONENT).where(math.inf, half * 2)


def softmax_exp(x: Value) -> Value:
    """A cheaper `exp` for a score less its maximum, which cannot overflow."""
    if x.emitter.item_bytes != 4:
        return FLOAT64["exp"](x)
    return _exp_in_range(x.at_least(SMALLEST_EXPONENT))


def _sigmoid(x: Value) -> Value:
    """exp(r) is the Padé approximant (even + odd) / (even - odd), whose division merges with the sigmoid's own."""
    rounded, reduced = _reduced(x.at_most(-SMALLEST_EXPONENT).at_least(-88), by_parts=False)
    inverse_scale = ((127 - rounded.bits_as(x.emitter.indexes)) << 23).bits_as(x.type)
    square = reduced * reduced
    even, odd_by_r = square.fma(1 / 10, 1), square.fma(1 / 120, 1 / 2)
    above = odd_by_r.fma(reduced, even)
    return above / inverse_scale.fma(odd_by_r.fma(-reduced, even), above)


def _tanh(x: Value) -> Value:
    """A rational function, whose chain of dependent steps is half as long as one through `exp`. A scan waits on it."""
    square = x * x
    fourth = square * square
    (low, high), (low_below, high_below) = (
        (square.fma(terms[1], terms[0]), fourth.fma(terms[4], square.fma(terms[3], terms[2])))
        for terms in (TANH_NUMERATOR, TANH_DENOMINATOR)
    )
    ratio = high.fma(x * fourth, x * low) / high_below.fma(fourth, low_below)
    return (square > TANH_REACH**2).where(x.like(1).intrinsic("copysign", x), ratio)


def _log_of_ratio(s: Value) -> Value:
    """log((1 + s) / (1 - s)), for s up to a third."""
    return s * _series(s * s, [2 / n for n in range(1, 16, 2)])


def _log(x: Value) -> Value:
    bits = x.bits_as(x.emitter.indexes) - SQRT_HALF_BITS
    exponent = ((bits + (127 << 23) >> 23) - 127).to(x.emitter.real)
    mantissa = ((bits & 2**23 - 1) + SQRT_HALF_BITS).bits_as(x.type)
    result = exponent.fma(LN2_HIGH, exponent.fma(LN2_LOW, _log_of_ratio((mantissa - 1) / (mantissa + 1))))
    return (x > 0).where((x < math.inf).where(result, x), x.equals(0).where(-math.inf, math.nan))


def _softplus(x: Value) -> Value:
    small = _exp(-x.intrinsic("fabs"))
    return x.at_least(0) + _log_of_ratio(small / (small + 2))


def _sine(x: Value, half_turns_ahead: float) -> Value:
    """Takes out whole half turns in float64, so that large angles keep their accuracy."""
    half_turns = x.to(ir.DoubleType()).fma(1 / math.pi, half_turns_ahead)
    whole = half_turns.intrinsic("rint")
    angle = ((half_turns - whole) * math.pi).to(x.emitter.real)
    is_even = (whole * 0.5).intrinsic("floor").equals(whole * 0.5)
    result = angle * _series(angle * angle, SINE_SERIES)
    return is_even.where(result, -result)


def _erf(x: Value) -> Value:
    """A rational function, by Horner's scheme, which takes the fewest instructions. A wide `gelu` waits on those."""
    size = x.intrinsic("fabs")
    square = x * x
    above, below = (
        reduce(lambda total, term: total.fma(square, term), terms[-2::-1], x.like(terms[-1]))
        for terms in (ERF_NUMERATOR, ERF_DENOMINATOR)
    )
    return (size > ERF_REACH).where(1, (size * above / below).at_most(1)).intrinsic("copysign", x)


def _power(base: Value, exponent: Value) -> Value:
    size = _exp(exponent * _log(base.intrinsic("fabs")))
    is_whole, is_even = (value.intrinsic("floor").equals(value) for value in (exponent, exponent * 0.5))
    signed = (base < 0).where(is_whole.where(is_even.where(size, -size), math.nan), size)
    return (exponent.equals(0) | base.equals(1)).where(1, signed)


def _hash(key: Value, number: Value) -> Value:
    key = key.to(INDEX)
    number = number.to(INDEX)
    mixed: Value = mix_hash(key, number, lambda word: key.like(word - 2**32 if word >= 2**31 else word))
    return mixed.to(key.emitter.real)


def maximum(a: Value, b: Value) -> Value:
    return b.unordered(b).where(b, a.at_least(b))


COMBINE: dict[str, Callable[[Value, Value], Value]] = {"sum": operator.add, "max": maximum, "product": operator.mul}
NEUTRAL = {"sum": 0.0, "max": -math.inf, "product": 1.0}


def across_lanes(reduction: str, vector: Value, span: int = 0) -> Value:
    """As `Value.across_lanes`. A maximum tests for NaN once, and not at each round."""
    if reduction != "max":
        return vector.across_lanes(COMBINE[reduction], span)
    has_no_nan = vector.unordered(vector).bits_as(ir.IntType(vector.type.count)).equals(0)
    return has_no_nan.where(vector.across_lanes(Value.at_least, span), math.nan)


def _from_c_library(name: str) -> Callable[[Value], Value]:
    return lambda x: x.each_lane(lambda lane: x.emitter.named(name, lane.type, lane))


class Decision(Value):
    """0, 1 or NaN, with the masks that it was made from, which a later `where` takes in place of comparing again.

    LLVM does not see through these selects, and they would be a third of a spiking cell's instructions.
    """

    def __init__(self, is_true: Value, is_nan: Value | None = None) -> None:
        value = is_true.where(1, 0)
        super().__init__(value.emitter, (value if is_nan is None else is_nan.where(math.nan, value)).llvm)
        self.is_true = is_true
        self.is_nan = is_nan


def _unordered(a: Value, b: Value) -> Value:
    if isinstance(a, Decision) and a is b:
        return Decision(a.is_true.like(0) if a.is_nan is None else a.is_nan)
    return Decision(a.unordered(b))


def _where(test: Value, a: Value, b: Value) -> Value:
    if not isinstance(test, Decision):
        return test.equals(0).where(b, a)
    if test.is_nan is None and isinstance(b, Decision) and b.is_nan is None and isinstance(a, NotANumber):
        return Decision(b.is_true, test.is_true)
    return (test.is_true if test.is_nan is None else test.is_true | test.is_nan).where(a, b)


class NotANumber(Value):
    """The constant NaN."""


EXACT: dict[str, Callable[..., Value]] = {
    "add": lambda a, b: a + b,
    "subtract": lambda a, b: a - b,
    "multiply": lambda a, b: a * b,
    "divide": lambda a, b: a / b,
    "maximum": maximum,
    "minimum": lambda a, b: b.unordered(b).where(b, a.at_most(b)),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "relu": lambda x: x.at_least(0),
    "abs": lambda x: x.intrinsic("fabs"),
    "spike": lambda x: Decision(x > 0, x.unordered(x)),
    "floor": lambda x: x.intrinsic("floor"),
    "stop_gradient": lambda x: x,
    "less": lambda a, b: Decision(a < b),
    "equal": lambda a, b: Decision(a.equals(b)),
    "unordered": _unordered,
    "hash": _hash,
    "where": _where,
}
FLOAT32: dict[str, Callable[..., Value]] = {
    "exp": _exp,
    "log": _log,
    "tanh": _tanh,
    "sigmoid": _sigmoid,
    "softplus": _softplus,
    "erf": _erf,
    "sin": lambda x: _sine(x, 0),
    "cos": lambda x: _sine(x, 0.5),
    "power": _power,
}
FLOAT64: dict[str, Callable[..., Value]] = {
    **{name: _from_c_library(name) for name in ("exp", "log", "tanh", "erf", "sin", "cos")},
    "sigmoid": lambda x: 1 / (1 + FLOAT64["exp"](-x)),
    "softplus": lambda x: x.at_least(0) + _from_c_library("log1p")(FLOAT64["exp"](-x.intrinsic("fabs"))),
    "power": lambda base, exponent: base.intrinsic("pow", exponent),
}


def apply(name: str, *operands: Value) -> Value:
    series = FLOAT32 if operands[0].emitter.item_bytes == 4 else FLOAT64
    return (EXACT.get(name) or series[name])(*operands)
