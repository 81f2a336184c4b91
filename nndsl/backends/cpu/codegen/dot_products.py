"""Each lane's dot product of the narrow terms in two words, by the processor's instruction if it has one."""

from llvmlite import ir

from nndsl.backends.cpu.codegen.emitter import BYTE, INDEX, Value
from nndsl.backends.cpu.target import Target
from nndsl.passes.quantization import ZERO_POINT

SHORT = ir.IntType(16)


class _BFloat(ir.Type):  # type: ignore[misc]
    """LLVM's `bfloat`, which llvmlite lacks."""

    def _to_string(self) -> str:
        return "bfloat"


BFLOAT = _BFloat()


def widened(words: Value, half: int) -> Value:
    """The first or the second bfloat16 of each word, as float32: it is that number's upper half."""
    bits = words.bits_as(words.emitter.indexes)
    upper: Value = bits & -(2**16) if half else bits << 16
    return upper.bits_as(words.emitter.vector)


def rounded_pair(first: Value, second: Value, interleaved: bool) -> Value:
    """Two vectors as one of bfloat16: in turn or, if `interleaved`, with a lane of each in each word.

    On a target that `has_bfloat16_dot`, which also has an instruction for this.
    """
    emit = first.emitter
    both = first.shuffled(second, range(2 * emit.lanes))
    halves = both.new(emit.builder.fptrunc(both.llvm, ir.VectorType(BFLOAT, 2 * emit.lanes)))
    halves = _parts(halves, SHORT, 2)
    order = [lane // 2 + lane % 2 * emit.lanes for lane in range(2 * emit.lanes)]
    return (halves.shuffled(halves, order) if interleaved else halves).bits_as(emit.vector)


def add_bfloat16_dot(total: Value, weights: Value, left: Value) -> Value:
    """On a target that `has_bfloat16_dot`."""
    emit = total.emitter
    name = "aarch64.neon.bfdot.v4f32.v8bf16" if emit.target.is_arm64 else "x86.avx512bf16.dpbf16ps.512"
    return emit.named(f"llvm.{name}", emit.vector, total, *(_parts(x, BFLOAT, 2) for x in (weights, left)))


def has_zero_point(target: Target) -> bool:
    """Whether `add_int8_dot` takes the weights as they are stored. ARM's takes both operands as signed."""
    return not (target.has_int8_dot and target.is_arm64)


def add_int8_dot(total: Value, weights: Value, left: Value) -> Value:
    """The weights are unsigned and the left terms signed. The sums are exact, and so the same on every target."""
    emit = total.emitter
    target = emit.target
    if target.has_int8_dot and target.is_x86:
        name = f"llvm.x86.avx512.vpdpbusd.{8 * emit.vector_bytes}"  # also AVX-VNNI's
        return emit.named(name, emit.indexes, total, _parts(weights, BYTE, 4), _parts(left, BYTE, 4))
    if not has_zero_point(target):
        signed = _parts(weights, BYTE, 4) ^ -ZERO_POINT
        return emit.named("llvm.aarch64.neon.sdot.v4i32.v16i8", emit.indexes, total, signed, _parts(left, BYTE, 4))
    weights, left = (_parts(x, SHORT, 2) for x in (weights, left))
    even = _add_pairs(weights & 0xFF, _upper_byte(left << 8))
    total += even + _add_pairs(weights >> 8, _upper_byte(left))
    return total


def _parts(words: Value, element: ir.Type, count: int) -> Value:
    return words.bits_as(ir.VectorType(element, count * words.emitter.lanes))


def _upper_byte(shorts: Value) -> Value:
    return shorts.new(shorts.emitter.builder.ashr(shorts.llvm, shorts.like(8).llvm))


def _add_pairs(one: Value, other: Value) -> Value:
    """The sum of each two neighbouring products of 16-bit integers. LLVM makes this `pmaddwd`, or its like."""
    products: Value = one.to(INDEX) * other.to(INDEX)
    return products.pair_sums(products)
