"""Compiles a kernel to PTX, which takes no GPU, and keeps that in the cache. The driver assembles it."""

from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from nndsl.backends.cache import cached, digest
from nndsl.backends.cuda.codegen.ir import CudaKernel

Capability = tuple[int, int]
ENTRY = "nndsl"


def ptx_of(kernel: CudaKernel, capability: Capability) -> str:
    return cached(digest(kernel, capability, _toolchain()), lambda: _compiled(kernel, capability).encode()).decode()


def _compiled(kernel: CudaKernel, capability: Capability) -> str:
    """Numba compiles a stub that takes one tuple, which it flattens into parameters, and calls the translation."""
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
    rest = (real if symbol.operator == "real" else types.int64 for symbol in kernel.parameters)
    given = types.Tuple((types.CPointer(real), types.CPointer(types.int32), *rest))
    ptx: str = cuda.compile_ptx(nndsl, (given,), cc=capability, launch_bounds=(kernel.threads, kernel.min_blocks))[0]
    mangled = ptx.partition(".entry ")[2].partition("(")[0]  # Numba's name lists the type of every parameter
    return ptx.replace(mangled, ENTRY)


@cache
def _toolchain() -> tuple[str, ...]:
    """All that PTX depends on besides the kernel, for the cache's key."""
    sources = (Path(__file__).with_stem(name).read_bytes() for name in ("compiler", "ir", "translation"))
    return digest(*sources), version("numba"), version("numba-cuda")
