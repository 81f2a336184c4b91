"""A kernel's source as LLVM instructions, for the body of a Numba intrinsic.

Numba's own reading of it would make every index 64 bits wide, and take many seconds over a fused kernel.
"""

import ast
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from llvmlite import ir
from numba.cuda import cgutils

from nndsl.backends.cuda.codegen import functions
from nndsl.backends.cuda.codegen.source import GIVEN, WIDEST_LOAD_BYTES, CudaKernel

NARROW, WIDE, SHARED_SPACE = ir.IntType(32), ir.IntType(64), 3
OF_INTEGERS = {ast.Add: "add", ast.Sub: "sub", ast.Mult: "mul"}
OF_BITS = {ast.BitAnd: "and_", ast.BitOr: "or_", ast.BitXor: "xor", ast.RShift: "ashr", ast.FloorDiv: "udiv"}
OF_REALS = {ast.Add: "fadd", ast.Sub: "fsub", ast.Mult: "fmul", ast.Div: "fdiv"}
TESTS = {ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.Eq: "==", ast.NotEq: "!="}


def translate(kernel: CudaKernel, builder: Any, arguments: Sequence[Any]) -> None:
    """`arguments` are the two pointers, and then the kernel's parameters."""
    _Translation(kernel, builder, arguments)


class _Translation:
    """Integers of two widths meet at the larger. A name that is assigned once needs no memory."""

    def __init__(self, kernel: CudaKernel, builder: Any, arguments: Sequence[Any]) -> None:
        (function,) = ast.parse(kernel.text).body
        self.builder, self.index = builder, WIDE if kernel.is_wide else NARROW
        self.real, self.item = (ir.FloatType(), 4) if kernel.dtype == "float32" else (ir.DoubleType(), 8)
        numbers = functions.constants(kernel.dtype).items()
        self.values = {name: ir.Constant(self.real, float(number)) for name, number in numbers}
        given = *map(self._register, ("ctaid", "tid")), self._shared(kernel.shared), *arguments
        for name, value in zip((*GIVEN, *kernel.parameters), given, strict=True):
            self.values[name] = self._as(self.index, value) if name[0] == "i" else value
        stores = Counter(x.id for x in ast.walk(function) if isinstance(x, ast.Name) and isinstance(x.ctx, ast.Store))
        self.changing, self.slots = {name for name, count in stores.items() if count > 1}, dict[str, Any]()
        self._run(function.body)  # type: ignore[attr-defined]

    def _run(self, statements: Sequence[ast.stmt]) -> None:
        for statement in statements:
            match statement:
                case ast.Assign([ast.Name(name)], value):
                    self._assign(name, self._value(value))
                case ast.AugAssign(ast.Name(name) as target, operator, value):
                    self._assign(name, self._value(ast.BinOp(target, operator, value)))
                case ast.Assign([ast.Subscript(memory, index)], value):
                    stored, address = self._value(value), self._address(memory, index)
                    self.builder.store(stored if stored.type == self.real else self._as(NARROW, stored), address)
                case ast.Assign([ast.Tuple(names)], ast.Call(ast.Name("several"), [memory, index, _])):
                    address, alignment = self._of_several(memory, index, len(names))
                    loaded = self.builder.load(address, align=alignment)
                    for lane, each in enumerate(names):
                        self._assign(ast.unparse(each), self.builder.extract_element(loaded, NARROW(lane)))
                case ast.Expr(ast.Call(ast.Name("put"), [memory, index, *values])):
                    address, alignment = self._of_several(memory, index, len(values))
                    whole = ir.Constant(address.type.pointee, ir.Undefined)
                    for lane, value in enumerate(values):
                        whole = self.builder.insert_element(whole, self._value(value), NARROW(lane))
                    self.builder.store(whole, address, align=alignment)
                case ast.Expr(ast.Call(ast.Name("barrier"))):
                    self._call("llvm.nvvm.barrier0", ir.VoidType())
                case ast.If(test, body):
                    with self.builder.if_then(self._value(test)):
                        self._run(body)
                case ast.For(ast.Name(name), ast.Call(args=[*bounds, ast.Constant(int(unroll))]), body):
                    self._loop(name, self._alike(*map(self._value, bounds)), unroll, body)
                case _:
                    raise NotImplementedError(ast.unparse(statement))

    def _assign(self, name: str, value: Any) -> None:
        if name not in self.changing:
            self.values[name] = value
            return
        if name not in self.slots:
            self.slots[name] = cgutils.alloca_once(self.builder, value.type)
        self.builder.store(value, self.slots[name])

    def _loop(self, name: str, bounds: Sequence[Any], unroll: int, body: Sequence[ast.stmt]) -> None:
        builder, (start, stop, step), before = self.builder, bounds, self.builder.block
        inside, after = builder.append_basic_block(), builder.append_basic_block()
        builder.cbranch(builder.icmp_signed("<", start, stop), inside, after)
        builder.position_at_end(inside)
        counter = self.values[name] = builder.phi(start.type)
        counter.add_incoming(start, before)
        self._run(body)
        following = builder.add(counter, step, flags=["nsw"])
        counter.add_incoming(following, builder.block)
        again = builder.cbranch(builder.icmp_signed("<", following, stop), inside, after)
        hint = ["llvm.loop.unroll.count", NARROW(unroll)] if unroll > 1 else ["llvm.loop.unroll.disable"]
        hinted = builder.module.add_metadata(hint)
        identity = ir.values.MDValue(builder.module, [], str(len(builder.module.metadata)))
        identity.operands = identity, hinted  # LLVM knows a loop by a node that names itself
        again.set_metadata("llvm.loop", identity)
        builder.position_at_end(after)

    def _value(self, node: ast.expr) -> Any:
        builder = self.builder
        match node:
            case ast.Name(name):
                return builder.load(self.slots[name]) if name in self.changing else self.values[name]
            case ast.Constant(int(number)):
                return (self.index if number < 2**31 else WIDE)(number)
            case ast.UnaryOp(ast.USub(), operand):
                value = self._value(operand)
                return builder.fsub(self.real(-0.0), value) if value.type == self.real else builder.neg(value)
            case ast.BinOp(left, operator, right):
                a, b = self._alike(self._value(left), self._value(right))
                if a.type != self.real and type(operator) in OF_INTEGERS:
                    return getattr(builder, OF_INTEGERS[type(operator)])(a, b, flags=["nsw"])
                return getattr(builder, (OF_REALS if a.type == self.real else OF_BITS)[type(operator)])(a, b)
            case ast.Compare(left, [operator], [right]):
                (a, b), test = self._alike(self._value(left), self._value(right)), TESTS[type(operator)]
                of_reals = builder.fcmp_unordered if test == "!=" else builder.fcmp_ordered
                return (of_reals if a.type == self.real else builder.icmp_signed)(test, a, b)
            case ast.Subscript(memory, index):
                value = builder.load(self._address(memory, index))
                return value if value.type == self.real else self._as(self.index, value)
            case ast.Call(ast.Name(name), arguments):
                return self._applied(name, *map(self._value, arguments))
        raise NotImplementedError(ast.unparse(node))

    def _applied(self, function: str, *operands: Any) -> Any:
        builder, x = self.builder, operands[0]
        match function:
            case "select":
                return builder.select(x, *self._alike(*operands[1:]))
            case "min" | "max":
                a, b = self._alike(*operands)
                return builder.select(builder.icmp_signed("<" if function == "min" else ">", a, b), a, b)
            case "real":
                return builder.sitofp(x, self.real)
            case "int" | "wide":
                return self._as(self.index if function == "int" else WIDE, x)
            case "reciprocal" if self.item == 4:  # within one unit of the last place, and with no branch
                return builder.asm(ir.FunctionType(x.type, [x.type]), "rcp.approx.ftz.f32 $0, $1;", "=f,f", [x], False)
            case "reciprocal":
                return builder.fdiv(self.real(1), x)
        return self._call(f"__nv_{function}{'f' * (self.item == 4)}", self.real, *operands)

    def _address(self, memory: ast.expr, index: ast.expr) -> Any:
        """Term by term, and literals last, so that those become part of the instruction."""
        address = self._value(memory)
        for term in sorted(_terms(index), key=lambda term: isinstance(term, ast.Constant)):
            address = self.builder.gep(address, [self._value(term)])
        return address

    def _of_several(self, memory: ast.expr, index: ast.expr, count: int) -> tuple[Any, int]:
        address = self._address(memory, index)
        pointer = ir.VectorType(self.real, count).as_pointer(address.type.addrspace)
        return self.builder.bitcast(address, pointer), min(WIDEST_LOAD_BYTES, count * self.item)

    def _alike(self, *values: Any) -> list[Any]:
        return [self._as(WIDE, value) for value in values] if any(x.type == WIDE for x in values) else list(values)

    def _as(self, integer: Any, value: Any) -> Any:
        if value.type == self.real:
            return self.builder.fptosi(value, integer)
        return (self.builder.trunc if value.type.width > integer.width else self.builder.sext)(value, integer)

    def _register(self, name: str) -> Any:
        return self._as(self.index, self._call(f"llvm.nvvm.read.ptx.sreg.{name}.x", NARROW))

    def _shared(self, count: int) -> Any:
        type_ = ir.ArrayType(self.real, max(count, 1))
        array = ir.GlobalVariable(self.builder.module, type_, "near", SHARED_SPACE)
        array.linkage, array.align, array.initializer = "internal", WIDEST_LOAD_BYTES, ir.Constant(type_, ir.Undefined)
        return self.builder.bitcast(array, self.real.as_pointer(SHARED_SPACE))

    def _call(self, name: str, result: Any, *operands: Any) -> Any:
        type_ = ir.FunctionType(result, [operand.type for operand in operands])
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, type_, name), operands)


def _terms(node: ast.expr) -> Iterator[ast.expr]:
    if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add):
        yield from (*_terms(node.left), *_terms(node.right))
    else:
        yield node
