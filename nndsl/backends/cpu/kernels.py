"""The catalogue of kernels. Each is one Numba intrinsic inside one `cfunc`, and takes and gives only 64-bit words."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from numba import types
from numba.extending import intrinsic

from nndsl.backends.cpu import moves, runner, sparse, sums
from nndsl.backends.cpu.bands import recall
from nndsl.backends.cpu.blocks import Work
from nndsl.backends.cpu.emitter import Emitter, Value
from nndsl.backends.cpu.equations import equations
from nndsl.backends.cpu.lone_row import lone_row
from nndsl.backends.cpu.machine import Machine
from nndsl.backends.cpu.pairing import pairing
from nndsl.backends.cpu.passes import whole_rows
from nndsl.backends.cpu.product import product
from nndsl.backends.cpu.skipping import skipping
from nndsl.backends.cpu.stencil import stencil
from nndsl.backends.cpu.transform import transform

ON_BLOCKS: dict[str, Callable[..., None]] = {
    kernel.__name__: kernel
    for kernel in (
        product,
        skipping,
        sums.total,
        sums.across_channels,
        stencil,
        pairing,
        recall,
        sums.lookup,
        sums.scatter_add,
        sparse.sparse_product,
        sparse.sparse_outer,
        transform,
        moves.take,
        moves.transpose,
    )
}
OTHERS: dict[str, tuple[Callable[..., Value | None], int]] = {
    "equations": (equations, 2),
    "lone_row": (lone_row, 2),
    "whole_rows": (whole_rows, 2),
    "run_task": (runner.run_task, 3),
    "run_job": (runner.run_job, 3),
    "serve": (runner.serve, 2),
}


@dataclass(frozen=True)
class Kernel:
    """`settings` hold only names from the compiler's own tables, and numbers: never a user's text."""

    name: str
    machine: Machine
    settings: tuple[Any, ...] = ()

    @property
    def arity(self) -> int:
        return OTHERS[self.name][1] if self.name in OTHERS else 2

    def emit(self, emit: Emitter, *words: Value) -> Value | None:
        if self.name in OTHERS:
            return OTHERS[self.name][0](emit, *words, *self.settings)
        ON_BLOCKS[self.name](Work(emit, *words), *self.settings)
        return None

    def intrinsic(self) -> Any:
        """Takes the words as one tuple."""

        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            emit = Emitter(builder, self.machine)
            result = self.emit(emit, *(Value(emit, builder.extract_value(arguments[0], i)) for i in range(self.arity)))
            return (emit.constant(0) if result is None else result).llvm

        def kernel_body(typing_context: Any, words: Any) -> Any:
            return types.int64(words), generate

        return intrinsic(kernel_body)

    def source(self, digest: str) -> str:
        words = ", ".join(f"word{number}" for number in range(self.arity))
        return (
            "from numba import cfunc, int64\n\n"
            "from nndsl.backends.cpu.kernels import Kernel\n"
            "from nndsl.backends.cpu.machine import Machine\n\n"
            f"body = {self!r}.intrinsic()\n\n\n"
            f"@cfunc(int64({', '.join(['int64'] * self.arity)}), error_model='numpy')\n"
            f"def kernel_{digest}({words}):\n"
            f"    return body(({words}))\n\n\n"
            f"kernel = kernel_{digest}\n"
        )
