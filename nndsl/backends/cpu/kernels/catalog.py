"""The catalogue of kernels. Each is a C function that takes and gives only 64-bit words.

Its signature is read off its emitter's. One that takes a `BlockEmitter[Arguments]` makes a block of a stage (see
`codegen/abi.py`). The runner's take their words as `Value`s. Further parameters are settings, fixed at compile time.
"""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, get_args

from llvmlite import ir

from nndsl.backends.cpu.codegen.abi import BlockEmitter
from nndsl.backends.cpu.codegen.bounds import CheckedEmitter
from nndsl.backends.cpu.codegen.emitter import Emitter, Value
from nndsl.backends.cpu.kernels import (
    attention,
    copies,
    epilogue,
    events,
    gemm,
    nest,
    quantize,
    reductions,
    runner,
    sparse,
    stencil,
    winograd,
)
from nndsl.backends.cpu.target import Target

EMITTERS: dict[str, Callable[..., Value | None]] = {
    emitter.__name__: emitter
    for family in (
        (gemm.gemm, gemm.zero_skipping_gemm, sparse.sparse_product, sparse.sparse_outer),
        (epilogue.epilogue, epilogue.gemv, nest.nest),
        (reductions.total, reductions.across_channels, reductions.lookup, reductions.scatter_add),
        (events.list_events, events.merge_events, events.event_product, events.event_update),
        (attention.flash_attention, attention.recall),
        (stencil.stencil, winograd.winograd_transform, copies.take, copies.stack, copies.transpose, quantize.quantize),
        (runner.run_job, runner.run_job_from_python, runner.run_task, runner.serve),
    )
    for emitter in family
}


@cache
def arguments_of(name: str) -> Any:
    """The record that a kernel declares; None for the runner's."""
    return next(iter(get_args(EMITTERS[name].__annotations__["emit"])), None)


class CheckedBlockEmitter(CheckedEmitter, BlockEmitter[Any]):
    pass


class Kernel(NamedTuple):
    """`settings` hold only names from the compiler's own tables, and numbers: never a user's text."""

    name: str
    target: Target
    settings: tuple[Any, ...] = ()

    @property
    def arity(self) -> int:
        words = [name for name, kind in EMITTERS[self.name].__annotations__.items() if kind is Value]
        return 2 if arguments_of(self.name) else len(set(words) - {"return"})

    def emit(self, builder: ir.IRBuilder, words: Sequence[ir.Value]) -> ir.Value:
        """Emits its body, and gives its result."""
        emit: Emitter
        if record := arguments_of(self.name):
            emit = (CheckedBlockEmitter if self.target.checked else BlockEmitter)(builder, self.target, record, words)
            result = EMITTERS[self.name](emit, *self.settings)
        else:
            emit = (CheckedEmitter if self.target.checked else Emitter)(builder, self.target)
            result = EMITTERS[self.name](emit, *(Value(emit, word) for word in words))
        return (emit.constant(0) if result is None else result).llvm
