"""Compiles a kernel to PTX, which takes no GPU, and keeps that in the cache. The driver assembles it."""

import re
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from nndsl.backends.cache import cached, digest
from nndsl.backends.cuda import functions
from nndsl.backends.cuda.source import Kernel

Capability = tuple[int, int]


def ptx_of(kernel: Kernel, capability: Capability) -> str:
    return cached(digest(kernel, capability, _generator()), lambda: _compiled(kernel, capability).encode()).decode()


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


@cache
def _generator() -> tuple[str, ...]:
    sources = Path(__file__).read_bytes() + Path(functions.__file__).read_bytes()
    return digest(sources), version("numba"), version("numba-cuda")
