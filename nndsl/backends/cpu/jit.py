"""Compiles kernels with Numba, and loads their machine code, which is all that the cache keeps of them.

An entry is named by a digest of the kernel with its target, the generator's source, the library versions and Numba's
settings. It lists the symbols that it needs, because LLVM ends the process when it cannot find one.
"""

import hashlib
import re
import sys
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from llvmlite import binding as llvm

from nndsl.backends.cache import cached, digest
from nndsl.backends.cpu.codegen.bounds import regions
from nndsl.backends.cpu.cross import optimized_module, target_machine
from nndsl.backends.cpu.kernels.catalog import Kernel
from nndsl.backends.cpu.target import is_host
from nndsl.backends.forks import COMPILING
from nndsl.tensor import elementwise

NOT_ABOUT_CODE = re.compile("CUDA|THREAD|CACHE")
"""Numba's settings that differ between runs and machines, and change no code for the processor."""

_loaded: dict[Kernel, int] = {}
_linked_by_numba: list[Any] = []


def address_of(kernel: Kernel) -> int:
    """Valid for the life of the process."""
    with COMPILING:
        if kernel not in _loaded:
            _loaded[kernel] = _load(kernel)
        return _loaded[kernel]


def digest_of(kernel: Kernel) -> str:
    return digest(kernel, _generator_digest(), _numba_settings())


def compile_afresh(kernel: Kernel) -> Any:
    names: dict[str, Any] = {"__name__": __name__}
    with COMPILING:
        exec(kernel.source(digest_of(kernel)), names)
    return names["kernel"]


def _load(kernel: Kernel) -> int:
    if kernel.target.checked:
        regions()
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
        symbol, module = function.native_name, function._library._final_module
        _, _, (code, _) = function._library.serialize_using_object_code()
    else:
        symbol = f"kernel_{digest_of(kernel)}"
        module = optimized_module(kernel, symbol)
        code = target_machine(kernel.target).emit_object(module)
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
