"""Ahead-of-time compilation: jobs, with their kernels and weights, as one object file that needs no other.

A job's image becomes constant data, whose relocations are left to the system's linker. Each kernel is optimized
alone, and kept in the kernel cache as bitcode: that is most of the work, and all networks share the largest kernels.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir

from nndsl.backends.cache import cached, digest
from nndsl.backends.cpu import jit
from nndsl.backends.cpu.codegen.emitter import BYTE, WORD, Emitter, Value
from nndsl.backends.cpu.codegen.records import WORD_BYTES, Region, table
from nndsl.backends.cpu.jobs.image import IMAGE, JobImage, Symbol
from nndsl.backends.cpu.kernels.catalog import Kernel
from nndsl.backends.cpu.store import packed_copy
from nndsl.backends.cpu.target import Target
from nndsl.tensor.interpreter import Interpreter
from nndsl.tensor.leaves import Variable
from nndsl.tensor.program import Array, Extents, Program

STACK_BYTES = 2**17
"""About twice the deepest calls: two GEMM kernels, each with its list of panels."""
PAGE_BYTES = 4096
ATTRIBUTES = ("nounwind", '"no-builtins"', '"no-stack-arg-probe"')
"""Or else LLVM would call the C library for some loops, and on Windows the compiler's runtime for a large frame."""


def frozen_variables(program: Program, read: Callable[[str], Array]) -> dict[str, Array]:
    """The variables of a program, with those that its prologue derives. The interpreter runs that, for any target."""
    tensors = [*program.tensors, *(program.prologue.tensors if program.prologue else ())]
    derived = program.prologue.updates if program.prologue else {}
    used = [x.primitive for x in tensors if isinstance(x.primitive, Variable)]
    names = {variable.origin for variable in used}
    variables = {name: np.asarray(read(name), np.float64) for name in names if name not in derived}
    if program.prologue:
        Interpreter(program.prologue).run({}, variables, Extents(1, 1))
    return {variable.name: variable.value(variables) for variable in used}


def _optimized(module: ir.Module, target: Target) -> llvm.ModuleRef:
    for function in module.functions:
        for attribute in () if function.is_declaration else ATTRIBUTES:
            set.add(function.attributes, attribute)  # llvmlite's own `add` knows no attribute that is a string
    return jit.optimized(module, target)


def _kernel_module(kernel: Kernel, symbol: str) -> llvm.ModuleRef:
    def bitcode() -> bytes:
        jit.define(module := jit.empty_module(kernel.target), kernel, kernel.name)
        return bytes(_optimized(module, kernel.target).as_bitcode())

    module = llvm.parse_bitcode(cached(digest("bitcode", jit.digest_of(kernel)), bitcode))
    module.get_function(kernel.name).name = symbol
    return module


class ObjectFile:
    """Only its `exported` functions have global symbols. Kernels and data are added when something refers to them."""

    def __init__(self, target: Target, variables: dict[str, Array]) -> None:
        self._target = target
        self._variables = variables
        self._module = jit.empty_module(target)
        self._defined: dict[Symbol, Any] = {}
        self.size_t = ir.IntType(8 * target.pointer_bytes)

    @contextmanager
    def exported(self, name: str, result: Any, parameters: Sequence[Any]) -> Iterator[tuple[Emitter, list[Value]]]:
        """Emits a C function, whose pointers and sizes arrive as words."""
        function = ir.Function(self._module, ir.FunctionType(result, parameters), name)
        emit = Emitter(builder := ir.IRBuilder(function.append_basic_block()), self._target)
        if "windows" in self._target.triple:
            _probe_stack(emit)
        words = (builder.ptrtoint(x, WORD) if x.type.is_pointer else builder.zext(x, WORD) for x in function.args)
        yield emit, [Value(emit, word) for word in words]

    def table(self, emit: Emitter, values: Array) -> Value:
        """The address of a constant copy."""
        return self._address(emit, self._definition(table(values)))

    def job(self, emit: Emitter, image: JobImage) -> Value:
        """The address of its `JobRecord`. Where pointers have 32 bits, they fill the low half of their words."""
        parts = WORD_BYTES // self._target.pointer_bytes
        items = [str(number) for number in image.words.view(f"i{self._target.pointer_bytes}").tolist()]
        data = self._constant(ir.ArrayType(self.size_t, len(items)))
        for symbol, numbers in image.relocations.items():
            base = (data if symbol is IMAGE else self._definition(symbol)).get_reference()
            for number in numbers.tolist():
                moved = f"getelementptr (i8, ptr {base}, i64 {image.words[number]})"
                items[number * parts : (number + 1) * parts] = [f"ptrtoint (ptr {moved} to {self.size_t})", "0"][:parts]
        data.initializer = ir.FormattedConstant(data.value_type, f"[{', '.join(f'{self.size_t} {x}' for x in items)}]")
        return self._address(emit, data) + image.entry

    def code(self) -> bytes:
        whole = _optimized(self._module, self._target)
        used = {function.name for function in whole.functions}
        for kernel, declared in self._defined.items():
            if isinstance(kernel, Kernel) and declared.name in used:
                whole.link_in(_kernel_module(kernel, declared.name))
                whole.get_function(declared.name).linkage = "internal"
        return bytes(jit.target_machine(self._target).emit_object(whole))

    def _definition(self, symbol: Symbol) -> Any:
        if symbol not in self._defined:
            if isinstance(symbol, Kernel):
                self._defined[symbol] = jit.declare(self._module, symbol, f"{symbol.name}{len(self._defined)}")
            elif isinstance(symbol, Region):
                self._defined[symbol] = self._bytes(symbol.contents)
            else:
                matrix = self._variables[symbol]
                is_narrow = matrix.dtype == np.uint32
                matrix = matrix if is_narrow else matrix.astype(self._target.dtype)
                self._defined[symbol] = self._bytes(packed_copy(matrix, self._target.lanes, is_compact=is_narrow))
        return self._defined[symbol]

    def _bytes(self, values: Array) -> Any:
        """With room after them for a vector that reads past the end."""
        content = values.tobytes() + bytes(self._target.vector_bytes)
        data = self._constant(ir.ArrayType(BYTE, len(content)))
        escaped = content.hex("\\")
        data.initializer = ir.FormattedConstant(data.value_type, f'c"\\{escaped}"')
        return data

    def _constant(self, type_: Any) -> Any:
        """Being `unnamed_addr`, equal ones are merged."""
        data = ir.GlobalVariable(self._module, type_, self._module.get_unique_name("data"))
        data.linkage, data.global_constant, data.unnamed_addr = "private", True, True
        data.align = self._target.vector_bytes
        return data

    def _address(self, emit: Emitter, data: Any) -> Value:
        return Value(emit, emit.builder.ptrtoint(data, WORD))


def _probe_stack(emit: Emitter) -> None:
    """Windows grows a stack only by one guard page at a time. As `__chkstk` does, this touches those still needed.

    The stack's present limit is at `gs:0x10`, in the thread's information block. LLVM calls `gs` address space 256.
    """
    limit = Value(emit, emit.builder.load(emit.builder.inttoptr(WORD(0x10), WORD.as_pointer(256))))
    with emit.range(PAGE_BYTES, limit - (emit.stack(WORD_BYTES) - STACK_BYTES), PAGE_BYTES) as depth:
        (limit - depth).store(0)
