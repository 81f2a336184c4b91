"""Python values whose operators emit LLVM instructions, so that a kernel reads as ordinary arithmetic.

No instruction is marked `nnan` or `ninf`: NaN must stay NaN.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from llvmlite import ir
from numba.core import cgutils

from nndsl.backends.cpu.codegen import bounds
from nndsl.backends.cpu.target import Target

WORD, INDEX, BIT, BYTE = ir.IntType(64), ir.IntType(32), ir.IntType(1), ir.IntType(8)
WORD_BYTES = 8
Record = TypeVar("Record", bound=tuple[Any, ...])


def _element(type_: Any) -> Any:
    return type_.element if isinstance(type_, ir.VectorType) else type_


def _like(type_: Any, element: Any) -> Any:
    return ir.VectorType(element, type_.count) if isinstance(type_, ir.VectorType) else element


def _suffix(type_: Any) -> str:
    name = _element(type_).intrinsic_name
    return f"v{type_.count}{name}" if isinstance(type_, ir.VectorType) else str(name)


def _arithmetic(whole: str, real: str | None = None, swapped: bool = False) -> Callable[[Value, Any], Value]:
    def emit(self: Value, other: Any) -> Value:
        operands = [self.llvm, self.like(other).llvm][:: -1 if swapped else 1]
        if self.is_real:
            return self.new(getattr(self.emitter.builder, real or "")(*operands, flags=("contract",)))
        return self.new(getattr(self.emitter.builder, whole)(*operands))

    return emit


def _comparison(symbol: str) -> Callable[[Value, Any], Value]:
    def emit(self: Value, other: Any) -> Value:
        compare = self.emitter.builder.fcmp_ordered if self.is_real else self.emitter.builder.icmp_signed
        return self.new(compare(symbol, self.llvm, self.like(other).llvm))

    return emit


class Value:
    """A scalar or a vector, of reals, integers or bits. An address is a 64-bit integer."""

    def __init__(self, emitter: Emitter, llvm: Any) -> None:
        self.emitter, self.llvm, self.type = emitter, llvm, llvm.type
        self.is_real = not isinstance(_element(self.type), ir.IntType)

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __sub__, __rsub__ = _arithmetic("sub", "fsub"), _arithmetic("sub", "fsub", swapped=True)
    __truediv__, __rtruediv__ = _arithmetic("", "fdiv"), _arithmetic("", "fdiv", swapped=True)
    __and__, __or__, __xor__ = _arithmetic("and_"), _arithmetic("or_"), _arithmetic("xor")
    __mod__ = _arithmetic("urem")
    __lshift__, __rshift__ = _arithmetic("shl"), _arithmetic("lshr")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    equals = _comparison("==")

    def __neg__(self) -> Value:
        return self.new(self.emitter.builder.fneg(self.llvm))

    def __invert__(self) -> Value:
        return self.new(self.emitter.builder.not_(self.llvm))

    def __bool__(self) -> bool:
        raise TypeError("a value is not known until the kernel runs: use `Emitter.when`")

    def new(self, llvm: Any) -> Value:
        return Value(self.emitter, llvm)

    def like(self, other: Value | float) -> Value:
        return other if isinstance(other, Value) else self.emitter.constant(other, self.type)

    def unordered(self, other: Value) -> Value:
        return self.new(self.emitter.builder.fcmp_unordered("uno", self.llvm, other.llvm))

    def where(self, chosen: Value | float, otherwise: Value | float) -> Value:
        """Plain numbers on both sides are reals if the test is a vector, and words if it is a scalar."""
        usual = self.emitter.vector if isinstance(self.type, ir.VectorType) else WORD
        model = next((x for x in (chosen, otherwise) if isinstance(x, Value)), self.emitter.constant(0, usual))
        return self.new(self.emitter.builder.select(self.llvm, model.like(chosen).llvm, model.like(otherwise).llvm))

    def at_most(self, limit: Value | float) -> Value:
        """Keeps NaN."""
        return (self > limit).where(limit, self)

    def at_least(self, limit: Value | float) -> Value:
        """Keeps NaN."""
        return (self < limit).where(limit, self)

    def intrinsic(self, name: str, *others: Value | float) -> Value:
        return self.emitter.named(f"llvm.{name}.{_suffix(self.type)}", self.type, self, *map(self.like, others))

    def fma(self, factor: Value | float, addend: Value | float) -> Value:
        """`self * factor + addend`, fused where the processor can."""
        return self.intrinsic("fmuladd", factor, addend)

    def pinned(self) -> Value:
        """The same vector, behind a compiler barrier (an empty `asm`): LLVM moves no later load ahead of it."""
        if self.emitter.target.triple.startswith("wasm"):  # it has no registers to name, or to spill
            return self
        kind, register = ir.FunctionType(self.type, [self.type]), "v" if self.emitter.target.is_x86 else "w"
        return self.new(self.emitter.builder.asm(kind, "", f"={register},0,~{{memory}}", [self.llvm], side_effect=True))

    def to(self, element: Any) -> Value:
        """The same number, or numbers, as another type."""
        mine, builder = _element(self.type), self.emitter.builder
        if mine == element:
            return self
        if isinstance(element, ir.IntType):
            convert = builder.fptosi if self.is_real else builder.sext if element.width > mine.width else builder.trunc
        else:
            convert = (builder.fpext if mine == ir.FloatType() else builder.fptrunc) if self.is_real else builder.sitofp
        return self.new(convert(self.llvm, _like(self.type, element)))

    def bits_as(self, type_: Any) -> Value:
        return self.new(self.emitter.builder.bitcast(self.llvm, type_))

    def shuffled(self, other: Value, lanes: Sequence[int]) -> Value:
        picks = ir.Constant(ir.VectorType(INDEX, len(lanes)), list(lanes))
        return self.new(self.emitter.builder.shuffle_vector(self.llvm, other.llvm, picks))

    def splat(self, lanes: int = 0) -> Value:
        """A scalar, in every lane."""
        lanes = lanes or self.emitter.target.lanes
        one = self.new(self.emitter.builder.insert_element(ir.VectorType(self.type, lanes)(None), self.llvm, INDEX(0)))
        return one.shuffled(one, [0] * lanes)

    def across_lanes(self, combine: Callable[[Value, Value], Value], span: int = 0) -> Value:
        """All lanes combined, in every lane; or the first `span`, a power of two, in each of those."""
        value, lanes = self, self.type.count
        for distance in (1 << power for power in reversed(range((span or lanes).bit_length() - 1))):
            value = combine(value, value.shuffled(value, [lane ^ distance for lane in range(lanes)]))
        return value

    def each_lane(self, function: Callable[[Value], Value]) -> Value:
        builder, result = self.emitter.builder, self.llvm
        for lane in map(INDEX, range(self.type.count)):
            result = builder.insert_element(
                result, function(self.new(builder.extract_element(self.llvm, lane))).llvm, lane
            )
        return self.new(result)

    # As an address. Offsets count bytes.

    def pointer(self, type_: Any, offset: Value | int = 0) -> Any:
        """A checked build does not test what is done with it: it suits a prefetch, but no load or store."""
        builder, start = self.emitter.builder, self & bounds.ADDRESS_MASK if self.emitter.target.checked else self
        moved = builder.gep(builder.inttoptr(start.llvm, BYTE.as_pointer()), [self.like(offset).llvm])
        return builder.bitcast(moved, type_.as_pointer())

    def load(self, type_: Any = WORD, offset: Value | int = 0) -> Value:
        return self.new(self.emitter.builder.load(self._reached(type_, offset, is_store=False), align=4))

    def store(self, value: Value | int, offset: Value | int = 0) -> None:
        value = self.like(value)
        self.emitter.builder.store(value.llvm, self._reached(value.type, offset, is_store=True), align=4)

    def prefetch(self, offset: Value | int = 0, to_write: bool = False, is_soon: bool = True) -> None:
        """Any address will do: none faults."""
        settings = (self.emitter.constant(number, INDEX) for number in (to_write, 2 + is_soon, 1))  # which cache; data
        self.emitter.named("llvm.prefetch.p0", ir.VoidType(), self.new(self.pointer(BYTE, offset)), *settings)

    def load_where(self, mask: Value) -> Value:
        """Zero in the other lanes, whose memory is not touched."""
        vector, mask = self.emitter.vector, self._allowed(mask, self.emitter.lane_numbers(), is_store=False)
        return self._masked("load", vector, [self.new(self.pointer(vector))], [mask, self.emitter.constant(0, vector)])

    def store_where(self, mask: Value, value: Value) -> None:
        mask = self._allowed(mask, self.emitter.lane_numbers(), is_store=True)
        self._masked("store", ir.VoidType(), [value, self.new(self.pointer(value.type))], [mask])

    def load_first(self, count: Value) -> Value:
        """So many lanes, or all, and zero in the others."""
        emitter, found = self.emitter, Variable(self.emitter.real_vector(0))
        emitter.either(
            count >= emitter.target.lanes,
            lambda: setattr(found, "value", self.load(emitter.vector)),
            lambda: setattr(found, "value", self.load_where(emitter.first_lanes(count))),
        )
        return found.value

    def store_first(self, count: Value, value: Value) -> None:
        """So many lanes, or all. Only some processors store with a mask as quickly as without."""
        emitter = self.emitter
        emitter.either(
            count >= emitter.target.lanes,
            lambda: self.store(value),
            lambda: self.store_where(emitter.first_lanes(count), value),
        )

    def gather(self, index: Value) -> Value:
        """The reals at these indexes, and zero where an index is negative."""
        emitter = self.emitter
        pointers = ir.VectorType(emitter.real.as_pointer(), emitter.target.lanes)
        step = emitter.builder.gep(self.pointer(emitter.real), [index.llvm], source_etype=emitter.real)
        step.type = pointers  # llvmlite does not work out that a vector of indexes gives a vector of pointers
        mask = self._allowed(index >= 0, index, is_store=False)
        return self._masked("gather", emitter.vector, [self.new(step)], [mask, emitter.constant(0, emitter.vector)])

    def record(self, kind: Callable[..., Record], number: Value | int = 0) -> Record:
        """Entry `number` of a table of named tuples of words."""
        size = len(kind._fields) * WORD_BYTES  # type: ignore[attr-defined]
        start = self + number * size
        return kind(*(start.load(WORD, offset) for offset in range(0, size, WORD_BYTES)))

    def _reached(self, type_: Any, offset: Value | int, is_store: bool) -> Any:
        if self.emitter.target.checked:
            return bounds.tested(self + offset, type_, is_store).pointer(type_)
        return self.pointer(type_, offset)

    def _allowed(self, mask: Value, index: Value, is_store: bool) -> Value:
        return bounds.tested_lanes(self, index, mask, is_store) if self.emitter.target.checked else mask

    def _masked(self, name: str, result: Any, before: list[Value], after: list[Value]) -> Value:
        emitter = self.emitter
        pointer = f"v{emitter.target.lanes}p0" if name == "gather" else "p0"
        full_name = f"llvm.masked.{name}.{_suffix(emitter.vector)}.{pointer}"
        return emitter.named(full_name, result, *before, emitter.constant(4, INDEX), *after)


class Variable:
    def __init__(self, start: Value) -> None:
        self._emitter = start.emitter
        self._slot = cgutils.alloca_once(self._emitter.builder, start.type)
        self.value = start

    @property
    def value(self) -> Value:
        return Value(self._emitter, self._emitter.builder.load(self._slot))

    @value.setter
    def value(self, value: Value) -> None:
        self._emitter.builder.store(value.llvm, self._slot)


class Emitter:
    def __init__(self, builder: Any, target: Target) -> None:
        self.builder, self.target = builder, target
        self.real = ir.FloatType() if target.item_bytes == 4 else ir.DoubleType()
        self.vector, self.indexes = ir.VectorType(self.real, target.lanes), ir.VectorType(INDEX, target.lanes)

    def constant(self, number: float, type_: Any = WORD) -> Value:
        scalar = int(number) if isinstance(_element(type_), ir.IntType) else float(number)
        return Value(self, ir.Constant(type_, [scalar] * type_.count if isinstance(type_, ir.VectorType) else scalar))

    def real_vector(self, number: float) -> Value:
        return self.constant(number, self.vector)

    def lane_numbers(self) -> Value:
        return Value(self, ir.Constant(self.indexes, list(range(self.target.lanes))))

    def first_lanes(self, count: Value) -> Value:
        return self.lane_numbers() < count.to(INDEX).splat()

    def stack(self, words: int) -> Value:
        """The address of room for that many words."""
        if self.target.checked:
            return bounds.on_stack(self, words)
        return Value(self, self.builder.ptrtoint(cgutils.alloca_once(self.builder, WORD, words), WORD))

    def named(self, name: str, result: Any, *arguments: Value) -> Value:
        """Calls an LLVM intrinsic, or a function of the C library."""
        module = self.builder.module
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = module.globals.get(name) or ir.Function(module, kind, name)
        return Value(self, self.builder.call(function, [argument.llvm for argument in arguments]))

    def call(self, address: Value, *words: Value) -> None:
        kind = ir.FunctionType(WORD, [WORD] * len(words))
        self.builder.call(self.builder.inttoptr(address.llvm, kind.as_pointer()), [word.llvm for word in words])

    @contextmanager
    def when(self, test: Value) -> Iterator[None]:
        with self.builder.if_then(test.llvm):
            yield

    def either(self, test: Value, then: Callable[[], object], otherwise: Callable[[], object]) -> None:
        with self.builder.if_else(test.llvm) as branches:
            for branch, emit in zip(branches, (then, otherwise), strict=True):
                with branch:
                    emit()

    def switch(self, number: Value, cases: Mapping[int, Callable[[], object]]) -> None:
        after = self.builder.append_basic_block()
        choice = self.builder.switch(number.llvm, after)
        for case, emit in cases.items():
            block = self.builder.append_basic_block()
            choice.add_case(WORD(case), block)
            self.builder.position_at_end(block)
            emit()
            self.builder.branch(after)
        self.builder.position_at_end(after)

    @contextmanager
    def while_(self, test: Callable[[], Value]) -> Iterator[None]:
        head, body, after = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(head)
        self.builder.position_at_end(head)
        self.builder.cbranch(test().llvm, body, after)
        self.builder.position_at_end(body)
        yield
        self._leave_as_written(self.builder.branch(head))
        self.builder.position_at_end(after)

    @contextmanager
    def range(self, stop: Value | int, start: Value | int = 0, step: Value | int = 1) -> Iterator[Value]:
        counter = Variable(self.constant(0).like(start))
        with self.while_(lambda: counter.value < stop):
            number = counter.value
            yield number
            counter.value = number + step

    def _leave_as_written(self, back_edge: Any) -> None:
        """Unrolling and vectorizing loops that are already tiled would only lengthen the compile."""
        module = self.builder.module
        hints = [
            module.add_metadata(["llvm.loop.unroll.disable"]),
            module.add_metadata(["llvm.loop.isvectorized", INDEX(1)]),
        ]
        loop = ir.MDValue(module, hints, name=str(len(module.metadata)))
        loop.operands = (loop, *hints)  # LLVM knows a loop's hints by their referring to themselves
        back_edge.set_metadata("llvm.loop", loop)
