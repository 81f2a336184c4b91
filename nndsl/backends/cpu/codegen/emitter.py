"""Python values whose operators emit LLVM instructions, so that a kernel reads as ordinary arithmetic.

No instruction is marked `nnan` or `ninf`: NaN must stay NaN.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from nndsl.backends.cpu.codegen.records import INDEX_BYTES, WORD_BYTES, Pointer, Real, Record, Slice, Word, size_of
from nndsl.backends.cpu.target import Target

WORD, INDEX, BIT, BYTE = map(ir.IntType, (64, 32, 1, 8))


def _element(type_: Any) -> Any:
    return type_.element if isinstance(type_, ir.VectorType) else type_


def _like(type_: Any, element: Any) -> Any:
    return ir.VectorType(element, type_.count) if isinstance(type_, ir.VectorType) else element


def _suffix(type_: Any) -> str:
    name = _element(type_).intrinsic_name
    return f"v{type_.count}{name}" if isinstance(type_, ir.VectorType) else str(name)


def _field_offset(kind: Any, number: Value | int, name: str) -> Value | int:
    offset: Value | int = number * size_of(kind) + kind._fields.index(name) * WORD_BYTES
    return offset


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
        self.emitter = emitter
        self.llvm = llvm
        self.type = llvm.type
        self.is_real = not isinstance(_element(self.type), ir.IntType)

    __add__ = __radd__ = _arithmetic("add", "fadd")
    __mul__ = __rmul__ = _arithmetic("mul", "fmul")
    __sub__ = _arithmetic("sub", "fsub")
    __rsub__ = _arithmetic("sub", "fsub", swapped=True)
    __truediv__ = _arithmetic("", "fdiv")
    __rtruediv__ = _arithmetic("", "fdiv", swapped=True)
    __and__, __or__, __xor__, __mod__ = map(_arithmetic, ("and_", "or_", "xor", "urem"))
    __lshift__, __rshift__ = map(_arithmetic, ("shl", "lshr"))
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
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
        """A plain number, as a constant of this value's type."""
        return other if isinstance(other, Value) else self.emitter.constant(other, self.type)

    def unordered(self, other: Value) -> Value:
        return self.new(self.emitter.builder.fcmp_unordered("uno", self.llvm, other.llvm))

    def where(self, chosen: Value | float, otherwise: Value | float) -> Value:
        """Selects by this test. Plain numbers on both sides are reals if it is a vector, and else words."""
        usual = self.emitter.vector if isinstance(self.type, ir.VectorType) else WORD
        model = next((x for x in (chosen, otherwise) if isinstance(x, Value)), self.emitter.constant(0, usual))
        return self.new(self.emitter.builder.select(self.llvm, model.like(chosen).llvm, model.like(otherwise).llvm))

    def at_most(self, limit: Value | float) -> Value:
        """The minimum of the two, but NaN if this value is."""
        return (self > limit).where(limit, self)

    def at_least(self, limit: Value | float) -> Value:
        """The maximum of the two, but NaN if this value is."""
        return (self < limit).where(limit, self)

    def intrinsic(self, name: str, *others: Value | float) -> Value:
        return self.emitter.named(f"llvm.{name}.{_suffix(self.type)}", self.type, self, *map(self.like, others))

    def fma(self, factor: Value | float, addend: Value | float) -> Value:
        """`self * factor + addend`, fused where the processor can."""
        return self.intrinsic("fmuladd", factor, addend)

    def pinned(self) -> Value:
        """The same vector, behind a compiler barrier (an empty `asm`): LLVM moves no later load ahead of it."""
        if self.emitter.target.is_wasm or self.emitter.target.is_microcontroller:  # no vector register to name
            return self
        kind = ir.FunctionType(self.type, [self.type])
        register = "v" if self.emitter.target.is_x86 else "w"
        return self.new(self.emitter.builder.asm(kind, "", f"={register},0,~{{memory}}", [self.llvm], side_effect=True))

    def to(self, element: Any) -> Value:
        """The same number, or numbers, as another type."""
        mine = _element(self.type)
        builder = self.emitter.builder
        if mine == element:
            return self
        is_to_real = not isinstance(element, ir.IntType)
        if self.emitter.target.is_microcontroller and WORD in (mine, element) and self.is_real != is_to_real:
            return self._to_by_halves(element)
        if not is_to_real:
            convert = builder.fptosi if self.is_real else builder.sext if element.width > mine.width else builder.trunc
        else:
            convert = (builder.fpext if mine == ir.FloatType() else builder.fptrunc) if self.is_real else builder.sitofp
        return self.new(convert(self.llvm, _like(self.type, element)))

    def _to_by_halves(self, element: Any) -> Value:
        """Between a word and a real, by 32-bit conversions: 64-bit ones call a runtime library. Reals saturate."""
        if self.is_real:
            return self.emitter.named(f"llvm.fptosi.sat.i32.{_suffix(self.type)}", INDEX, self).to(WORD)
        double = ir.DoubleType()
        low = self.new(self.emitter.builder.uitofp(self.to(INDEX).llvm, double))
        return (self >> 32).to(INDEX).to(double).fma(2.0**32, low).to(element)

    def bits_as(self, type_: Any) -> Value:
        return self.new(self.emitter.builder.bitcast(self.llvm, type_))

    def shuffled(self, other: Value, lanes: Sequence[int]) -> Value:
        picks = ir.Constant(ir.VectorType(INDEX, len(lanes)), list(lanes))
        return self.new(self.emitter.builder.shuffle_vector(self.llvm, other.llvm, picks))

    def splat(self, lanes: int = 0) -> Value:
        """A scalar, in every lane."""
        lanes = lanes or self.emitter.lanes
        one = self.new(self.emitter.builder.insert_element(ir.VectorType(self.type, lanes)(None), self.llvm, INDEX(0)))
        return one.shuffled(one, [0] * lanes)

    def pair_sums(self, following: Value) -> Value:
        """A horizontal add: a vector of the sums of neighbouring lanes, from this one's and then the `following`."""
        even, odd = (self.shuffled(following, range(half, 2 * self.emitter.lanes, 2)) for half in (0, 1))
        total: Value = even + odd
        return total

    def across_lanes(self, combine: Callable[[Value, Value], Value], span: int = 0) -> Value:
        """A butterfly reduction, whose result is in every lane; or only of the first `span`, a power of two."""
        value = self
        lanes = self.type.count
        for distance in (1 << power for power in reversed(range((span or lanes).bit_length() - 1))):
            value = combine(value, value.shuffled(value, [lane ^ distance for lane in range(lanes)]))
        return value

    def each_lane(self, function: Callable[[Value], Value]) -> Value:
        builder = self.emitter.builder
        result = self.llvm
        for lane in map(INDEX, range(self.type.count)):
            scalar = function(self.new(builder.extract_element(self.llvm, lane)))
            result = builder.insert_element(result, scalar.llvm, lane)
        return self.new(result)

    # As an address. Offsets count bytes.

    def pointer(self, type_: Any, offset: Value | int = 0) -> Any:
        """A checked build does not test what is done with it: it suits a prefetch, but no load or store."""
        builder = self.emitter.builder
        start = builder.inttoptr(self.emitter.untagged(self).llvm, type_.as_pointer())
        is_moved = isinstance(offset, Value) or offset
        return builder.gep(start, [self.like(offset).llvm], source_etype=BYTE) if is_moved else start

    def load(self, type_: Any = WORD, offset: Value | int = 0) -> Value:
        pointer = self.emitter.access(self, offset, type_, is_store=False)
        return self.new(self.emitter.builder.load(pointer, align=1 if type_ == BYTE else 4))

    def load_index(self, number: Value | int) -> Value:
        """Entry `number` of a table of 32-bit integers, as a word."""
        return self.load(INDEX, number * INDEX_BYTES).to(WORD)

    def store(self, value: Value | int, offset: Value | int = 0) -> None:
        value = self.like(value)
        self.emitter.builder.store(value.llvm, self.emitter.access(self, offset, value.type, is_store=True), align=4)

    def prefetch(self, offset: Value | int = 0, to_write: bool = False, into_l1: bool = True) -> None:
        """Any address will do: none faults. LLVM's locality 3 asks for L1, and 2 for L2; the final 1 means data."""
        settings = (self.emitter.constant(number, INDEX) for number in (to_write, 3 if into_l1 else 2, 1))
        self.emitter.named("llvm.prefetch.p0", ir.VoidType(), self.new(self.pointer(BYTE, offset)), *settings)

    def load_where(self, mask: Value) -> Value:
        """Zero in the other lanes, whose memory is not touched."""
        vector = self.emitter.vector
        mask = self.emitter.lanes_accessed(self, self.emitter.lane_numbers(), mask, is_store=False)
        return self._masked("load", vector, [self.new(self.pointer(vector))], [mask, self.emitter.constant(0, vector)])

    def store_where(self, mask: Value, value: Value) -> None:
        mask = self.emitter.lanes_accessed(self, self.emitter.lane_numbers(), mask, is_store=True)
        self._masked("store", ir.VoidType(), [value, self.new(self.pointer(value.type))], [mask])

    def load_first(self, count: Value) -> Value:
        """The first `count` lanes, and zero in any others."""
        found = self.emitter.accumulator()
        with self.emitter.if_else(count >= self.emitter.lanes) as (whole, partly):
            with whole:
                found.value = self.load(self.emitter.vector)
            with partly:
                found.value = self.load_where(self.emitter.first_lanes(count))
        return found.value

    def store_first(self, count: Value, value: Value) -> None:
        """The first `count` lanes. It branches, as only some processors store with a mask as quickly as without."""
        emit = self.emitter
        is_whole = count >= emit.lanes
        emit.either(is_whole, lambda: self.store(value), lambda: self.store_where(emit.first_lanes(count), value))

    def gather(self, index: Value) -> Value:
        """The reals at these indexes, and zero where an index is negative."""
        emitter = self.emitter
        pointers = ir.VectorType(emitter.real.as_pointer(), emitter.lanes)
        step = emitter.builder.gep(self.pointer(emitter.real), [index.llvm], source_etype=emitter.real)
        step.type = pointers  # llvmlite does not work out that a vector of indexes gives a vector of pointers
        mask = emitter.lanes_accessed(self, index, index >= 0, is_store=False)
        return self._masked("gather", emitter.vector, [self.new(step)], [mask, emitter.constant(0, emitter.vector)])

    def record(self, kind: type[Record], number: Value | int = 0) -> Record:
        """Reads entry `number` of a table of records. LLVM drops the loads of fields that go unused.

        It is one access, so a checked build tests it once: LLVM could not drop a test for each field.
        """
        builder = self.emitter.builder
        count = size_of(kind) // WORD_BYTES
        whole = self.emitter.access(self + number * size_of(kind), 0, ir.VectorType(WORD, count), is_store=False)
        words = builder.bitcast(whole, WORD.as_pointer())
        places = iter(range(count))

        def read(field: Any) -> Any:
            if field in (Word, Real, Pointer):
                word = self.new(builder.load(builder.gep(words, [WORD(next(places))]), align=4))
                return word.bits_as(ir.DoubleType()) if field is Real else word
            return field(*map(read, field.__annotations__.values()))

        record: Record = read(kind)
        return record

    def load_field(self, kind: Any, number: int, name: str) -> Value:
        """Reads one field. `record` emits a load of each, which slows the compile of a kernel that unrolls much."""
        return self.load(WORD, _field_offset(kind, number, name))

    def store_fields(self, kind: Any, number: Value | int = 0, **fields: Value | int) -> None:
        """Writes some fields of entry `number`, in a table of records that have none inline."""
        for name, value in fields.items():
            self.store(value, _field_offset(kind, number, name))

    def _masked(self, name: str, result: Any, before: list[Value], after: list[Value]) -> Value:
        emitter = self.emitter
        pointer = f"v{emitter.lanes}p0" if name == "gather" else "p0"
        full_name = f"llvm.masked.{name}.{_suffix(emitter.vector)}.{pointer}"
        return emitter.named(full_name, result, *before, emitter.constant(4, INDEX), *after)


class Local:
    """A variable of the kernel: a stack slot, which LLVM promotes to a register (mem2reg)."""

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
    """Emits constants, calls and control flow into one function."""

    def __init__(self, builder: Any, target: Target) -> None:
        self.builder = builder
        self.target = target
        self.lanes = target.lanes
        self.item_bytes = target.item_bytes
        self.vector_bytes = target.vector_bytes
        self.real = ir.FloatType() if target.item_bytes == 4 else ir.DoubleType()
        self.vector = ir.VectorType(self.real, target.lanes)
        self.indexes = ir.VectorType(INDEX, target.lanes)

    def constant(self, number: float, type_: Any = WORD) -> Value:
        scalar = int(number) if isinstance(_element(type_), ir.IntType) else float(number)
        return Value(self, ir.Constant(type_, [scalar] * type_.count if isinstance(type_, ir.VectorType) else scalar))

    def real_vector(self, number: float) -> Value:
        return self.constant(number, self.vector)

    def accumulator(self, start: float = 0) -> Local:
        return Local(self.real_vector(start))

    def lane_numbers(self) -> Value:
        return Value(self, ir.Constant(self.indexes, list(range(self.lanes))))

    def first_lanes(self, count: Value) -> Value:
        return self.lane_numbers() < count.to(INDEX).splat()

    def stack(self, size: int) -> Value:
        """The address of room for that many bytes, a multiple of `WORD_BYTES`."""
        assert size % WORD_BYTES == 0
        return Value(self, self.builder.ptrtoint(cgutils.alloca_once(self.builder, WORD, size // WORD_BYTES), WORD))

    # Every access to memory goes through these three, which `CheckedEmitter` overrides.

    def untagged(self, address: Value) -> Value:
        return address

    def access(self, address: Value, offset: Value | int, type_: Any, is_store: bool) -> Any:
        """The pointer for a load or a store."""
        return address.pointer(type_, offset)

    def lanes_accessed(self, address: Value, index: Value, mask: Value, is_store: bool) -> Value:
        """The mask for a masked load, store or gather."""
        return mask

    def named(self, name: str, result: Any, *arguments: Value) -> Value:
        """Calls an LLVM intrinsic, or a function of the C library."""
        module = self.builder.module
        kind = ir.FunctionType(result, [argument.type for argument in arguments])
        function = module.globals.get(name) or ir.Function(module, kind, name)
        return Value(self, self.builder.call(function, [argument.llvm for argument in arguments]))

    def call(self, address: Value, *words: Value) -> None:
        kind = ir.FunctionType(WORD, [WORD] * len(words))
        self.builder.call(self.builder.inttoptr(address.llvm, kind.as_pointer()), [word.llvm for word in words])

    def when(self, test: Value) -> Any:
        return self.builder.if_then(test.llvm)

    def if_else(self, test: Value) -> Any:
        """Gives a context for each of the two branches."""
        return self.builder.if_else(test.llvm)

    def either(self, test: Value, then: Callable[[], object], otherwise: Callable[[], object]) -> None:
        with self.if_else(test) as branches:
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
        self._disable_unrolling(self.builder.branch(head))
        self.builder.position_at_end(after)

    @contextmanager
    def range(self, first: Value | int, second: Value | int | None = None, step: Value | int = 1) -> Iterator[Value]:
        """A loop in the kernel. As in Python, it takes a stop, or a start and a stop."""
        start, stop = (0, first) if second is None else (first, second)
        counter = Local(self.constant(0).like(start))
        with self.while_(lambda: counter.value < stop):
            number = counter.value
            yield number
            counter.value = number + step

    @contextmanager
    def each(self, kind: type[Record], records: Slice) -> Iterator[Record]:
        with self.range(records.length) as number:
            yield records.start.record(kind, number)

    def unrolled(self, count: Value, factor: int, body: Callable[[Value, int], object]) -> None:
        """Emits `body(first, factor)` in a main loop, and `body(first, 1)` for the rest. `factor` is a power of two."""
        with self.range(count & -factor, step=factor) as first:
            body(first, factor)
        with self.range(count & -factor, count) as first:
            body(first, 1)

    def _disable_unrolling(self, back_edge: Any) -> None:
        """Unrolling and vectorizing loops that are already tiled would only lengthen the compile."""
        module = self.builder.module
        hints = [module.add_metadata(x) for x in (["llvm.loop.unroll.disable"], ["llvm.loop.isvectorized", INDEX(1)])]
        loop = ir.MDValue(module, hints, name=str(len(module.metadata)))
        loop.operands = (loop, *hints)  # LLVM knows a loop's hints by their referring to themselves
        back_edge.set_metadata("llvm.loop", loop)
