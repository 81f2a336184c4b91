"""Compiles kernels, through Numba's own disk cache on small generated modules.

A module is named by a digest of the kernel, the generator's source, the library versions and the processor.
"""

import hashlib
import os
import shutil
import sys
import threading
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import filelock
import llvmlite
import numba

from nndsl.backends.common import cache_folder
from nndsl.backends.cpu.kernels import Kernel
from nndsl.backends.cpu.machine import processor
from nndsl.errors import ZooError
from nndsl.files import write_whole
from nndsl.tensor import elementwise

_loaded: dict[Kernel, Any] = {}
COMPILING = threading.RLock()
"""Held while kernels are loaded or tables written. A fork waits for it, so that no child inherits it locked."""
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=COMPILING.acquire, after_in_parent=COMPILING.release, after_in_child=COMPILING.release)


def address_of(kernel: Kernel) -> int:
    """Valid for the life of the process."""
    with COMPILING:
        if kernel not in _loaded:
            _loaded[kernel] = _load(kernel)
        return int(_loaded[kernel].address)


def digest_of(kernel: Kernel) -> str:
    return hashlib.sha256(repr((kernel, _generator_digest())).encode()).hexdigest()[:32]


def compile_afresh(kernel: Kernel) -> Any:
    """With no cache. Only a function that was compiled in this process can show its code."""
    module = _new_module(digest_of(kernel) + "_afresh")
    exec(kernel.source(digest_of(kernel), cached=False), module.__dict__)
    return module.kernel


def _load(kernel: Kernel) -> Any:
    digest = digest_of(kernel)
    entry = cache_folder() / digest
    try:
        entry.parent.mkdir(0o700, parents=True, exist_ok=True)
        with filelock.FileLock(entry.with_suffix(".lock")):
            try:
                return _import(kernel, digest, entry)
            except Exception:  # a damaged entry fails in pickle or LLVM, with any kind of error
                shutil.rmtree(entry, ignore_errors=True)
                return _import(kernel, digest, entry)
    except (OSError, ZooError):
        return compile_afresh(kernel)  # a cache that cannot be written only costs time


def _import(kernel: Kernel, digest: str, entry: Path) -> Any:
    path, source = entry / "kernel.py", kernel.source(digest, cached=True)
    if not path.exists():
        entry.mkdir(0o700, exist_ok=True)
        write_whole(path, source.encode())
    module = _new_module(digest)
    exec(compile(source, path, "exec"), module.__dict__)
    return module.kernel


def _new_module(digest: str) -> ModuleType:
    """Numba finds a cached function's module again by its name."""
    name = f"nndsl_kernel_{digest}"
    sys.modules[name] = ModuleType(name)
    return sys.modules[name]


@cache
def _generator_digest() -> str:
    sources = [*sorted(Path(__file__).parent.glob("*.py")), Path(elementwise.__file__)]
    versions = sys.version, numba.__version__, llvmlite.__version__, processor()
    return hashlib.sha256(repr(versions).encode() + b"".join(path.read_bytes() for path in sources)).hexdigest()
