"""Compiles a kernel to PTX, which takes no GPU, and keeps that in the cache. The driver assembles it."""

import re
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from nndsl.backends.cache import cached, digest
from nndsl.backends.cuda.codegen.source import CudaKernel

Capability = tuple[int, int]
ENTRY = "nndsl"


def ptx_of(kernel: CudaKernel, capability: Capability) -> str:
    return cached(digest(kernel, capability, _generator()), lambda: _compiled(kernel, capability).encode()).decode()


def _compiled(kernel: CudaKernel, capability: Capability) -> str:
    """Numba passes each member of a tuple as a parameter of its own."""
    from numba import cuda
    from numba.cuda import cgutils, types
    from numba.cuda.extending import intrinsic

    from nndsl.backends.cuda.codegen.translation import translate

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        translate(kernel, builder, cgutils.unpack_tuple(builder, arguments[0]))
        return context.get_dummy_value()

    @intrinsic  # type: ignore[untyped-decorator]
    def body(context: Any, given: Any) -> Any:
        return types.void(given), generate

    def nndsl(given: Any) -> None:
        body(given)

    real = getattr(types, kernel.dtype)
    rest = (real if name[0] == "r" else types.int64 for name in kernel.parameters)
    given = types.Tuple((types.CPointer(real), types.CPointer(types.int32), *rest))
    ptx: str = cuda.compile_ptx(nndsl, (given,), cc=capability, launch_bounds=(kernel.threads, kernel.resident))[0]
    return ptx.replace(re.findall(r"\.entry (\w+)\(", ptx)[0], ENTRY)  # Numba's name lists every parameter


@cache
def _generator() -> tuple[str, ...]:
    sources = (Path(__file__).with_stem(name).read_bytes() for name in ("compiler", "functions", "translation"))
    return digest(*sources), version("numba"), version("numba-cuda")
