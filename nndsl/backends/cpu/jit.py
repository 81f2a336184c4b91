"""Compiles kernels, and loads their machine code, which is all that the cache keeps of them.

For the host, a kernel is one Numba intrinsic in one `cfunc`. For any other `Target`, llvmlite compiles it alone.

An entry is named by a digest of the kernel with its target, the generator's source, the library versions and Numba's
settings. It lists the symbols that it needs, because LLVM ends the process when it cannot find one.
"""

import ctypes
import hashlib
import re
import sys
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from llvmlite import binding as llvm
from llvmlite import ir
from numba.extending import intrinsic

from nndsl.backends.cache import cached, digest
from nndsl.backends.cpu.codegen.bounds import bounds_table
from nndsl.backends.cpu.codegen.emitter import WORD
from nndsl.backends.cpu.kernels.catalog import Kernel
from nndsl.backends.cpu.target import Target, is_host
from nndsl.backends.forks import COMPILING
from nndsl.tensor import elementwise

NOT_ABOUT_CODE = re.compile("CUDA|THREAD|CACHE")
"""Numba's settings that differ between runs and machines, and change no code for the processor."""

METH_FASTCALL = 0x80

_loaded: dict[Kernel, int] = {}
_linked_by_numba: list[Any] = []


def address_of(kernel: Kernel) -> int:
    """Loads the kernel if need be. Its address is valid for the life of the process."""
    with COMPILING:
        if kernel not in _loaded:
            _loaded[kernel] = _load(kernel)
        return _loaded[kernel]


def digest_of(kernel: Kernel) -> str:
    return digest(kernel, _generator_digest(), _numba_settings())


class _MethodDefinition(ctypes.Structure):
    """CPython's `PyMethodDef`."""

    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


@cache
def builtin_of(kernel: Kernel) -> Any:
    """A kernel with CPython's fast calling convention, as a built-in function. A ctypes call costs far more."""
    new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    definition = _MethodDefinition(kernel.name.encode(), address_of(kernel), METH_FASTCALL, None)
    # The function only points to its definition, so that goes in as its `self`, which it keeps alive.
    return new_function(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(definition), definition, None)


def source_of(kernel: Kernel) -> str:
    """What Numba compiles. The function's name has the digest in it, so that no two kernels share a symbol."""
    name = f"kernel_{digest_of(kernel)}"
    words = ", ".join(f"word{number}" for number in range(kernel.arity))
    return (
        "from numba import cfunc, int64\n\n"
        "from nndsl.backends.cpu.jit import intrinsic_of\n"
        "from nndsl.backends.cpu.kernels.catalog import Kernel\n"
        "from nndsl.backends.cpu.numba_pipeline import KernelCompiler\n"
        "from nndsl.backends.cpu.target import Target\n"
        "from nndsl.schedule.nests import Instruction, Loop, NestCode\n\n"
        f"body = intrinsic_of({kernel!r})\n\n\n"
        f"@cfunc(int64({', '.join(['int64'] * kernel.arity)}), error_model='numpy', pipeline_class=KernelCompiler)\n"
        f"def {name}({words}):\n"
        f"    return body(({words}))\n\n\n"
        f"kernel = {name}\n"
    )


def intrinsic_of(kernel: Kernel) -> Any:
    """The kernel's body, for Numba. It takes the words as one tuple."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return kernel.emit(builder, [builder.extract_value(arguments[0], n) for n in range(kernel.arity)])

    def kernel_body(typing_context: Any, words: Any) -> Any:
        return numba.int64(words), generate

    return intrinsic(kernel_body)


def compile_afresh(kernel: Kernel) -> Any:
    names: dict[str, Any] = {"__name__": __name__}
    with COMPILING:
        exec(source_of(kernel), names)
    return names["kernel"]


@cache
def target_machine(target: Target, for_jit: bool = False) -> llvm.TargetMachine:
    """LLVM's code generator: it turns a module into an object file (`emit_object`) or text (`emit_assembly`).

    The JIT linker may put sections more than 2 GB apart, so what it loads cannot use the small code model.
    """
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    architecture = llvm.Target.from_triple(target.triple)
    linked = "pic" if target.pointer_bytes == 8 else "static"  # firmware and WebAssembly are linked whole
    reloc, codemodel = ("default", "jitdefault") if for_jit else (linked, "small")
    return architecture.create_target_machine(target.cpu, target.features, opt=3, reloc=reloc, codemodel=codemodel)


def optimized_module(kernel: Kernel, symbol: str) -> llvm.ModuleRef:
    """An LLVM module that holds the kernel as the function `symbol`."""
    define(module := empty_module(kernel.target), kernel, symbol)
    return optimized(module, kernel.target)


def empty_module(target: Target) -> ir.Module:
    module = ir.Module()
    module.triple = target.triple
    module.data_layout = str(target_machine(target).target_data)
    return module


def declare(module: ir.Module, kernel: Kernel, symbol: str) -> ir.Function:
    return ir.Function(module, ir.FunctionType(WORD, [WORD] * kernel.arity), symbol)


def define(module: ir.Module, kernel: Kernel, symbol: str) -> None:
    function = declare(module, kernel, symbol)
    builder = ir.IRBuilder(function.append_basic_block())
    builder.ret(kernel.emit(builder, function.args))


def optimized(module: ir.Module, target: Target) -> llvm.ModuleRef:
    parsed = llvm.parse_assembly(str(module))
    parsed.verify()
    passes = llvm.create_pass_builder(target_machine(target), llvm.create_pipeline_tuning_options(speed_level=3))
    passes.getModulePassManager().run(parsed, passes)
    return parsed


def _load(kernel: Kernel) -> int:
    if kernel.target.checked:
        bounds_table()
    names, _, code = cached(digest_of(kernel), lambda: _machine_code(kernel)).partition(b"\n")
    entry_point, *needed = names.decode().split()
    linker = _linker()
    if not all(map(llvm.address_of_symbol, needed)):  # such as those of Numba's runtime, which unoptimised code keeps
        _linked_by_numba.append(function := compile_afresh(kernel))
        return int(function.address)
    linker.add_object_file(llvm.ObjectFileRef.from_data(code))
    linker.finalize_object()
    return int(linker.get_function_address(entry_point))


def _machine_code(kernel: Kernel) -> bytes:
    """On one line the entry point and the symbols that it needs from outside; then an object file."""
    if is_host(kernel.target):
        function = compile_afresh(kernel)
        symbol = function.native_name
        module = function._library._final_module
        _, _, (code, _) = function._library.serialize_using_object_code()
    else:
        symbol = f"kernel_{digest_of(kernel)}"
        module = optimized_module(kernel, symbol)
        code = target_machine(kernel.target, for_jit=True).emit_object(module)
    declared = (value.name for value in (*module.functions, *module.global_variables) if value.is_declaration)
    # The module also declares what its code has ceased to use. An object file names only what it does use.
    needed = [name for name in declared if f"{name}\0".encode() in code and not name.startswith("llvm.")]
    return bytes(f"{' '.join([symbol, *needed])}\n".encode() + code)


def _numba_settings() -> list[tuple[str, Any]]:
    """All that may change the code, such as `NUMBA_OPT` or `NUMBA_DEBUGINFO`, also those of later versions."""
    numba.config.reload_config()  # as compiling does
    settings = vars(numba.config).items()
    return sorted((name, value) for name, value in settings if name.isupper() and not NOT_ABOUT_CODE.search(name))


@cache
def _linker() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_mcjit_compiler(
        llvm.parse_assembly(""), llvm.Target.from_default_triple().create_target_machine()
    )


@cache
def _generator_digest() -> str:
    sources = [*sorted(Path(__file__).parent.rglob("*.py")), Path(elementwise.__file__)]
    versions = sys.version, numba.__version__, llvmlite.__version__
    return hashlib.sha256(repr(versions).encode() + b"".join(path.read_bytes() for path in sources)).hexdigest()
