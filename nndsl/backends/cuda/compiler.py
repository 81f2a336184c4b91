"""Compiles a kernel to PTX, which takes no GPU, and keeps that in the cache. The driver assembles it."""

import hashlib
import re
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from nndsl.backends.common import cache_folder
from nndsl.backends.cuda import functions
from nndsl.backends.cuda.source import Kernel
from nndsl.errors import ZooError
from nndsl.files import write_whole

Capability = tuple[int, int]


def ptx_of(kernel: Kernel, capability: Capability) -> str:
    """A file begins with the digest of the rest, so a damaged one is compiled again."""
    path = cache_folder() / f"{_digest(repr((kernel, capability, _generator())).encode())}.ptx"
    with suppress(OSError):
        check, _, content = path.read_bytes().partition(b"\n")
        if check == _digest(content).encode():
            return content.decode()
    ptx = _compiled(kernel, capability)
    with suppress(OSError, ZooError):  # a cache that cannot be written only costs time
        path.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_whole(path, f"{_digest(ptx.encode())}\n{ptx}".encode())
    return ptx


def entry_of(ptx: str) -> str:
    return str(re.findall(r"\.entry (\w+)\(", ptx)[0])


def python_function(kernel: Kernel, library: dict[str, Any]) -> Any:
    """`library` has `select`, and the functions of `functions.LIBRARY`."""
    from numba import cuda

    names = {"__name__": "nndsl", "cuda": cuda, **functions.constants(kernel.dtype), **library}
    exec(kernel.text, names)
    return names["kernel"]


def _compiled(kernel: Kernel, capability: Capability) -> str:
    from numba import cuda
    from numba.cuda import libdevice, types

    real, suffix = getattr(types, kernel.dtype), "f" if kernel.dtype == "float32" else ""
    library = {name: getattr(libdevice, name + suffix) for name in functions.LIBRARY} | {"select": _select()}
    rest = (real if is_real else types.int64 for is_real in kernel.reals)
    signature = (types.CPointer(real), types.CPointer(types.int32), *rest)
    function = python_function(kernel, library)
    return str(cuda.compile_ptx(function, signature, cc=capability, launch_bounds=(kernel.threads, 1))[0])


@cache
def _select() -> Any:
    from numba.cuda.extending import intrinsic

    def select(context: Any, test: Any, chosen: Any, otherwise: Any) -> Any:
        result = context.unify_types(chosen, otherwise)
        return result(test, result, result), lambda _, builder, __, values: builder.select(*values)

    return intrinsic(select)


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


@cache
def _generator() -> tuple[str, ...]:
    sources = Path(__file__).read_bytes() + Path(functions.__file__).read_bytes()
    return _digest(sources), version("numba"), version("numba-cuda")
