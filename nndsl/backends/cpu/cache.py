"""Compiles kernels with Numba, and loads their machine code, which is all that the cache keeps of them.

An entry is named by a digest of the kernel, the generator's source, the library versions and the processor.
"""

import hashlib
import sys
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
from llvmlite import binding as llvm

from nndsl.backends.cache import cached, digest
from nndsl.backends.cpu.bounds import regions
from nndsl.backends.cpu.kernels import Kernel
from nndsl.backends.cpu.machine import processor
from nndsl.backends.forks import COMPILING
from nndsl.tensor import elementwise

_loaded: dict[Kernel, int] = {}


def address_of(kernel: Kernel) -> int:
    """Valid for the life of the process."""
    with COMPILING:
        if kernel not in _loaded:
            _loaded[kernel] = _load(kernel)
        return _loaded[kernel]


def digest_of(kernel: Kernel) -> str:
    return digest(kernel, _generator_digest())


def compile_afresh(kernel: Kernel) -> Any:
    names: dict[str, Any] = {"__name__": __name__}
    with COMPILING:
        exec(kernel.source(digest_of(kernel)), names)
    return names["kernel"]


def _load(kernel: Kernel) -> int:
    if kernel.machine.checked:
        regions()
    symbol, _, code = cached(digest_of(kernel), lambda: _machine_code(kernel)).partition(b"\n")
    linker = _linker()
    linker.add_object_file(llvm.ObjectFileRef.from_data(code))
    linker.finalize_object()
    return int(linker.get_function_address(symbol.decode()))


def _machine_code(kernel: Kernel) -> bytes:
    """The name of the entry point on one line, and then an object file."""
    function = compile_afresh(kernel)
    _, _, (code, _) = function._library.serialize_using_object_code()
    return bytes(f"{function.native_name}\n".encode() + code)


@cache
def _linker() -> Any:
    return llvm.create_mcjit_compiler(
        llvm.parse_assembly(""), llvm.Target.from_default_triple().create_target_machine()
    )


@cache
def _generator_digest() -> str:
    sources = [*sorted(Path(__file__).parent.glob("*.py")), Path(elementwise.__file__)]
    versions = sys.version, numba.__version__, llvmlite.__version__, processor()
    return hashlib.sha256(repr(versions).encode() + b"".join(path.read_bytes() for path in sources)).hexdigest()
