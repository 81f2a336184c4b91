"""The catalogue of kernels. Each is a C function that takes and gives only 64-bit words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from nndsl.backends.cpu.codegen.blocks import KernelCall
from nndsl.backends.cpu.codegen.emitter import Emitter, Value
from nndsl.backends.cpu.kernels import copies, reductions, runner, sparse
from nndsl.backends.cpu.kernels.attention.flash import flash_attention
from nndsl.backends.cpu.kernels.epilogue import epilogue
from nndsl.backends.cpu.kernels.gemm import gemm
from nndsl.backends.cpu.kernels.gemv import gemv
from nndsl.backends.cpu.kernels.history import recall
from nndsl.backends.cpu.kernels.row_reductions import whole_rows
from nndsl.backends.cpu.kernels.stencil import stencil
from nndsl.backends.cpu.kernels.winograd import winograd_transform
from nndsl.backends.cpu.kernels.zero_skipping import zero_skipping_gemm
from nndsl.backends.cpu.target import Target

ON_BLOCKS: dict[str, Callable[..., None]] = {
    kernel.__name__: kernel
    for kernel in (
        gemm,
        zero_skipping_gemm,
        reductions.total,
        reductions.across_channels,
        stencil,
        flash_attention,
        recall,
        reductions.lookup,
        reductions.scatter_add,
        sparse.sparse_product,
        sparse.sparse_outer,
        winograd_transform,
        copies.take,
        copies.transpose,
    )
}
OTHERS: dict[str, tuple[Callable[..., Value | None], int]] = {
    "epilogue": (epilogue, 2),
    "gemv": (gemv, 2),
    "whole_rows": (whole_rows, 2),
    "run_task": (runner.run_task, 3),
    "run_job": (runner.run_job, 3),
    "serve": (runner.serve, 2),
}


@dataclass(frozen=True)
class Kernel:
    """`settings` hold only names from the compiler's own tables, and numbers: never a user's text."""

    name: str
    target: Target
    settings: tuple[Any, ...] = ()

    @property
    def arity(self) -> int:
        return OTHERS[self.name][1] if self.name in OTHERS else 2

    def emit(self, builder: ir.IRBuilder, arguments: Sequence[ir.Value]) -> ir.Value:
        """Emits its body, and gives its result."""
        emit = Emitter(builder, self.target)
        words = [Value(emit, argument) for argument in arguments]
        result = None
        if self.name in OTHERS:
            result = OTHERS[self.name][0](emit, *words, *self.settings)
        else:
            ON_BLOCKS[self.name](KernelCall(emit, *words), *self.settings)
        return (emit.constant(0) if result is None else result).llvm

    def intrinsic(self) -> Any:
        """For Numba. It takes the words as one tuple."""

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return self.emit(builder, [builder.extract_value(arguments[0], i) for i in range(self.arity)])

        def kernel_body(typing_context: Any, words: Any) -> Any:
            return types.int64(words), generate

        return intrinsic(kernel_body)

    def source(self, digest: str) -> str:
        words = ", ".join(f"word{number}" for number in range(self.arity))
        return (
            "from numba import cfunc, int64\n\n"
            "from nndsl.backends.cpu.kernels.catalog import Kernel\n"
            "from nndsl.backends.cpu.target import Target\n\n"
            f"body = {self!r}.intrinsic()\n\n\n"
            f"@cfunc(int64({', '.join(['int64'] * self.arity)}), error_model='numpy')\n"
            f"def kernel_{digest}({words}):\n"
            f"    return body(({words}))\n\n\n"
            f"kernel = kernel_{digest}\n"
        )
