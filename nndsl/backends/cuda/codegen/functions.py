"""The elementwise functions, with NumPy's treatment of NaN. Those that are not listed are NVIDIA's libdevice's."""

import operator
from collections.abc import Callable
from dataclasses import dataclass

from nndsl.backends.cuda.codegen.ir import ONE, OVER_PI, OVER_PI_REST, TWO, ZERO, Expr, call, equal, is_nan, select
from nndsl.backends.cuda.codegen.writer import KernelWriter
from nndsl.tensor.elementwise import mix_hash

DEFINITIONS: dict[str, Callable[..., Expr]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "divide": lambda a, b: call("/", a, b),
    "power": lambda a, b: call("pow", a, b),
    "maximum": lambda a, b: select(call("|", a < b, is_nan(b)), b, a),
    "minimum": lambda a, b: select(call("|", a > b, is_nan(b)), b, a),
    "sigmoid": lambda x: call("reciprocal", ONE + call("exp", -x)),
    "softplus": lambda x: select(x < ZERO, ZERO, x) + call("log1p", call("exp", -call("fabs", x))),
    "relu": lambda x: select(x < ZERO, ZERO, x),
    "abs": lambda x: call("fabs", x),
    "spike": lambda x: select(x > ZERO, ONE, select(x <= ZERO, ZERO, x)),
    "stop_gradient": lambda x: x,
    "less": lambda a, b: select(a < b, ONE, ZERO),
    "equal": lambda a, b: select(equal(a, b), ONE, ZERO),
    "unordered": lambda a, b: select(call("|", is_nan(a), is_nan(b)), ONE, ZERO),
    "where": lambda test, a, b: select(equal(test, ZERO), b, a),
}


def apply(w: KernelWriter, function: str, *operands: Expr) -> Expr:
    if function == "hash":
        key, number = (_Uint32(w, w.let(call("wide", operand))) for operand in operands)
        # Signed overflow is undefined. With the constants taken as signed, no product overflows 64 bits.
        mixed = mix_hash(key, number, lambda word: _Uint32(w, word - 2**32 if word >= 2**31 else word))
        return w.let(call("real", mixed.value))
    if function in ("sin", "cos") and w.dtype == "float32":
        # libdevice's range reduction takes float64 and local memory. This one takes two FMAs, as Cody and Waite's does.
        (x,) = operands
        whole = w.let(TWO * call("rint", x * call("/", OVER_PI, TWO)))
        return w.let(call(f"{function}pi", call("fma", x, OVER_PI_REST, call("fma", x, OVER_PI, -whole))))
    return w.let(DEFINITIONS[function](*operands) if function in DEFINITIONS else call(function, *operands))


@dataclass(frozen=True)
class _Uint32:
    """Wrapping 32-bit arithmetic for `mix_hash`, on the IR's signed 64-bit integers."""

    w: KernelWriter
    value: Expr

    def __add__(self, other: "_Uint32") -> "_Uint32":
        return self._of((self.value + other.value) & 0xFFFFFFFF)

    def __mul__(self, other: "_Uint32") -> "_Uint32":
        return self._of((self.value * other.value) & 0xFFFFFFFF)

    def __xor__(self, other: "_Uint32") -> "_Uint32":
        return self._of(call("^", self.value, other.value))

    def __rshift__(self, other: "_Uint32") -> "_Uint32":
        return self._of(call(">>", self.value, other.value))

    def _of(self, value: Expr) -> "_Uint32":
        return _Uint32(self.w, self.w.let(value))
