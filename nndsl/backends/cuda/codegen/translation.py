"""Translates the kernel IR to LLVM instructions, for the body of a Numba intrinsic.

Numba's own front end would make every index 64 bits wide, and take many seconds over a fused kernel.
"""

from collections.abc import Sequence
from typing import Any

from llvmlite import ir as llvm
from numba.cuda import cgutils

from nndsl.backends.cuda.codegen import ir
from nndsl.backends.cuda.codegen.ir import CudaKernel, Expr, Expression, Statement

INT32 = llvm.IntType(32)
INT64 = llvm.IntType(64)
SHARED_ADDRESS_SPACE = 3  # in NVVM IR
INTEGER_OPERATORS = {"+": "add", "-": "sub", "*": "mul"}
BIT_OPERATORS = {"&": "and_", "|": "or_", "^": "xor", ">>": "ashr", "//": "udiv"}
REAL_OPERATORS = {"+": "fadd", "-": "fsub", "*": "fmul", "/": "fdiv"}


def translate(kernel: CudaKernel, builder: Any, arguments: Sequence[Any]) -> None:
    """`arguments` are the two base pointers, and then the kernel's parameters."""
    _Translation(kernel, builder, arguments).run(kernel.body)


class _Translation:
    """Types follow from the operands, and mixed integers widen to 64 bits. Only mutable symbols get a stack slot."""

    def __init__(self, kernel: CudaKernel, builder: Any, arguments: Sequence[Any]) -> None:
        self.builder = builder
        self.index = INT64 if kernel.is_wide else INT32
        self.is_single = kernel.dtype == "float32"
        self.real = llvm.FloatType() if self.is_single else llvm.DoubleType()
        self.values: dict[Expr, Any] = {name: self.real(float(x)) for name, x in ir.constants(kernel.dtype).items()}
        given = *map(self._special_register, ("ctaid", "tid")), self._shared(kernel.shared), *arguments
        for name, value in zip((*ir.BUILT_IN, *kernel.parameters), given, strict=True):
            self.values[name] = self._as(self.index, value) if name.operator == "index" else value

    def run(self, statements: Sequence[Statement]) -> None:
        builder = self.builder
        for kind, operands, body in statements:
            match kind, *operands:
                case "let", Expression() as symbol, Expression() as value:
                    self.values[symbol] = self._value(value)
                case "assign", Expression("mutable") as symbol, int() | Expression() as value:
                    stored = self._value(value)
                    if symbol not in self.values:
                        self.values[symbol] = cgutils.alloca_once(builder, stored.type)
                    builder.store(stored, self.values[symbol])
                case "assign", Expression("[]", (memory, index)), int() | Expression() as value:
                    stored = self._value(value)
                    address = self._address(memory, index)
                    builder.store(stored if stored.type == self.real else self._as(INT32, stored), address)
                case "assign", Expression("", lanes), Expression("load_vector", (memory, index, _)):
                    address, alignment = self._vector_address(memory, index, len(lanes))
                    vector = builder.load(address, align=alignment)
                    self.values |= {x: builder.extract_element(vector, INT32(n)) for n, x in enumerate(lanes)}
                case "call", Expression("store_vector", (memory, index, *values)):
                    address, alignment = self._vector_address(memory, index, len(values))
                    vector = address.type.pointee(llvm.Undefined)
                    for number, lane in enumerate(values):
                        vector = builder.insert_element(vector, self._value(lane), INT32(number))
                    builder.store(vector, address, align=alignment)
                case "call", Expression("sync"):
                    self._call("llvm.nvvm.barrier0", llvm.VoidType())
                case "if", _:
                    with builder.if_then(self._value(operands[0])):
                        self.run(body)
                case "for", Expression() as counter, *_, int(unroll):
                    self._loop(counter, self._widened(*map(self._value, operands[1:4])), unroll, body)
                case _:
                    raise NotImplementedError(kind, operands)

    def _loop(self, symbol: Expression, bounds: Sequence[Any], unroll: int, body: Sequence[Statement]) -> None:
        """A rotated loop, with metadata that makes LLVM unroll it as asked and no further."""
        builder = self.builder
        start, stop, step = bounds
        before = builder.block
        inside = builder.append_basic_block()
        after = builder.append_basic_block()
        builder.cbranch(builder.icmp_signed("<", start, stop), inside, after)
        builder.position_at_end(inside)
        counter = self.values[symbol] = builder.phi(start.type)
        counter.add_incoming(start, before)
        self.run(body)
        following = builder.add(counter, step, flags=["nsw"])
        counter.add_incoming(following, builder.block)
        back_edge = builder.cbranch(builder.icmp_signed("<", following, stop), inside, after)
        hint = ["llvm.loop.unroll.count", INT32(unroll)] if unroll > 1 else ["llvm.loop.unroll.disable"]
        hinted = builder.module.add_metadata(hint)
        identity = llvm.values.MDValue(builder.module, [], str(len(builder.module.metadata)))
        identity.operands = identity, hinted  # LLVM knows a loop by a node that names itself
        back_edge.set_metadata("llvm.loop", identity)
        builder.position_at_end(after)

    def _value(self, node: Expr) -> Any:
        if isinstance(node, int):
            return (llvm.IntType(1) if isinstance(node, bool) else self.index if node < 2**31 else INT64)(int(node))
        if not node.operands:
            return self.builder.load(self.values[node]) if node.operator == "mutable" else self.values[node]
        if node.operator == "[]":
            value = self.builder.load(self._address(*node.operands))
            return value if value.type == self.real else self._as(self.index, value)
        operands = [self._value(operand) for operand in node.operands]
        if node.operator in ir.PRECEDENCE and len(operands) == 2:
            return self._binary(node.operator, *self._widened(*operands))
        return self._function(node.operator, *operands)

    def _binary(self, operator: str, a: Any, b: Any) -> Any:
        builder = self.builder
        if a.type == self.real and operator in REAL_OPERATORS:
            return getattr(builder, REAL_OPERATORS[operator])(a, b)
        if a.type == self.real:  # only `!=` holds for NaN
            return (builder.fcmp_unordered if operator == "!=" else builder.fcmp_ordered)(operator, a, b)
        if operator in INTEGER_OPERATORS:
            return getattr(builder, INTEGER_OPERATORS[operator])(a, b, flags=["nsw"])
        if operator in BIT_OPERATORS:
            return getattr(builder, BIT_OPERATORS[operator])(a, b)
        return builder.icmp_signed(operator, a, b)

    def _function(self, function: str, x: Any, *others: Any) -> Any:
        builder = self.builder
        match function:
            case "-":
                return builder.fsub(self.real(-0.0), x) if x.type == self.real else builder.neg(x)
            case "select":
                return builder.select(x, *self._widened(*others))
            case "min" | "max":
                a, b = self._widened(x, *others)
                return builder.select(builder.icmp_signed("<" if function == "min" else ">", a, b), a, b)
            case "real":
                return builder.sitofp(x, self.real)
            case "int" | "wide":
                return self._as(self.index if function == "int" else INT64, x)
            case "reciprocal" if self.is_single:  # within 1 ulp, and without the branch of a true division
                return builder.asm(
                    llvm.FunctionType(x.type, [x.type]), "rcp.approx.ftz.f32 $0, $1;", "=f,f", [x], False
                )
            case "reciprocal":
                return builder.fdiv(self.real(1), x)
        return self._call(f"__nv_{function}f" if self.is_single else f"__nv_{function}", self.real, x, *others)

    def _address(self, memory: Expr, index: Expr) -> Any:
        """One GEP for each term of a sum, with literals last, so that those become the load's immediate offset."""
        address = self._value(memory)
        for term in sorted(_terms(index), key=lambda term: isinstance(term, int)):
            address = self.builder.gep(address, [self._value(term)])
        return address

    def _vector_address(self, memory: Expr, index: Expr, count: int) -> tuple[Any, int]:
        """A pointer to a vector, and its alignment."""
        address = self._address(memory, index)
        pointer = llvm.VectorType(self.real, count).as_pointer(address.type.addrspace)
        return self.builder.bitcast(address, pointer), min(ir.VECTOR_BYTES, count * (4 if self.is_single else 8))

    def _widened(self, *values: Any) -> list[Any]:
        return [self._as(INT64, value) for value in values] if any(x.type == INT64 for x in values) else list(values)

    def _as(self, integer: Any, value: Any) -> Any:
        if value.type == self.real:
            return self.builder.fptosi(value, integer)
        return (self.builder.trunc if value.type.width > integer.width else self.builder.sext)(value, integer)

    def _special_register(self, name: str) -> Any:
        return self._as(self.index, self._call(f"llvm.nvvm.read.ptx.sreg.{name}.x", INT32))

    def _shared(self, count: int) -> Any:
        type_ = llvm.ArrayType(self.real, max(count, 1))
        array = llvm.GlobalVariable(self.builder.module, type_, "shared_memory", SHARED_ADDRESS_SPACE)
        array.linkage = "internal"
        array.align = ir.VECTOR_BYTES
        array.initializer = type_(llvm.Undefined)
        return self.builder.bitcast(array, self.real.as_pointer(SHARED_ADDRESS_SPACE))

    def _call(self, name: str, result: Any, *operands: Any) -> Any:
        type_ = llvm.FunctionType(result, [operand.type for operand in operands])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, type_, name), operands)


def _terms(node: Expr) -> list[Expr]:
    if isinstance(node, Expression) and node.operator == "+":
        return [term for operand in node.operands for term in _terms(operand)]
    return [node]
