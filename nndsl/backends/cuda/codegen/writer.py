"""Builds a kernel's IR, statement by statement.

A kernel reaches all global memory through one base pointer, typed as `REALS` and as 32-bit `INTEGERS`, and gets each
tensor's offset from it as an argument. The sizes of layers are literals, since a GPU has no instruction that divides
integers. Nothing of the user's text appears in a kernel.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, Literal, NamedTuple

from nndsl.backends.cuda.codegen import ir
from nndsl.backends.cuda.codegen.ir import CudaKernel, Expr, Expression, Statement
from nndsl.tensor.leaves import ConstantTable
from nndsl.tensor.program import Array

SHARED_BYTES = 48 * 2**10  # the most static shared memory that a kernel may declare
ArgumentKind = Literal[
    "base",  # the pointer from which all offsets count
    "tensor",  # a tensor's offset
    "scratch",  # that of the buffer in which cuBLAS leaves a tensor
    "indexes",  # that of a constant table of integers
    "weights",  # that of a constant table of reals
    "order",  # that of the step counters and the shuffled rows, in training
    "clock",  # the steps that a stream has run before this call
    "ring_mask",  # a ring buffer's steps less one, or -1 for a tensor that keeps all its steps
    "segment_shift",  # checkpoints are 2 ** this steps apart
    "segment_mask",  # that many steps, less one
    "steps",
    "batch",
    "step",  # of a scan that has a launch for each
    "end_block",  # the first thread block after those of one part of the launch
    "scalar",  # a number from the program
    "word",  # any other 64-bit integer
]
PARAMETER_TYPES = {"scalar": "real"} | dict.fromkeys(
    ("ring_mask", "segment_shift", "segment_mask", "steps", "batch", "step", "end_block"), "index"
)


class KernelArgument(NamedTuple):
    """What the host is to pass for one parameter. The `subject` is the tensor, table or part that it is about."""

    kind: ArgumentKind
    subject: Any = None


class DeviceProperties(NamedTuple):
    """What code generation assumes of the device. A GPU supplies its own number of `sms`."""

    threads: int = 256  # in every thread block
    sms: int = 128  # streaming multiprocessors
    launch_cycles: float = 1500  # the overhead of a launch, against which fusion is weighed
    cublas_threshold: int = 2**27  # the multiplications from which a GEMM may go to cuBLAS


class KernelWriter:
    def __init__(self, threads: int, dtype: str) -> None:
        self.threads = threads
        self.dtype = dtype
        self._root = self._cursor = Statement("sequence", (), [])
        self._symbols: dict[KernelArgument, Expression] = {}
        self._shared = 0

    def argument(self, kind: ArgumentKind, subject: object = None) -> Expression:
        return self._symbols.setdefault(KernelArgument(kind, subject), Expression(PARAMETER_TYPES.get(kind, "word")))

    def look_up(self, table: Array, index: Expr) -> Expression:
        """An entry of a constant table of integers."""
        return ir.INTEGERS[self.argument("indexes", ConstantTable(table)) + index]

    def reserve_shared(self, reals: int) -> None:
        self._shared = max(self._shared, reals)

    def let(self, value: Expr) -> Expr:
        """Evaluates an expression here, once. It costs nothing if the result is never used."""
        if isinstance(value, int) or not value.operands:
            return value
        self._add("let", symbol := Expression("value"), value)
        return symbol

    def variable(self, start: Expr = ir.ZERO) -> Expression:
        self.assign(symbol := Expression("mutable"), start)
        return symbol

    def assign(self, target: Expression, value: Expr) -> None:
        """Sets a `variable`, or stores to an element of memory."""
        self._add("assign", target, value)

    def load_vector(self, memory: Expression, index: Expr, count: int) -> list[Expression]:
        """Loads neighbouring values at once. The index must be a multiple of their count, here and in a store."""
        lanes = [Expression("value") for _ in range(count)]
        self.assign(ir.call("", *lanes), ir.call("load_vector", memory, index, count))  # the target is a tuple
        return lanes

    def store_vector(self, memory: Expression, index: Expr, *values: Expr) -> None:
        if len(values) == 1:
            self.assign(memory[index], values[0])
        else:
            self._add("call", ir.call("store_vector", memory, index, *values))

    def barrier(self) -> None:
        self._add("call", ir.call("sync", ir.BLOCK))

    def divmod(self, number: Expr, divisor: Expr) -> tuple[Expr, Expr]:
        """Division is unsigned, so neither operand may be negative."""
        if divisor == 1 or number == 0:
            return self.let(number), 0
        quotient = self.let(ir.call("//", number, divisor))
        return quotient, self.let(number - quotient * divisor)

    def when(self, test: Expr) -> AbstractContextManager[None]:
        return nullcontext() if test is True else self.at(self._add("if", test))

    @contextmanager
    def loop(self, stop: Expr, start: Expr = 0, step: Expr = 1, unroll: int = 1) -> Iterator[Expr]:
        """Gives the counter. Unrolling lets the loads of several iterations be in flight together."""
        if (stop, start) == (1, 0):
            yield 0
            return
        with self.at(self._add("for", counter := Expression("value"), start, stop, step, unroll)):
            yield counter

    def insertion_point(self) -> Statement:
        """Marks this place, so that `at` can later hoist statements to it."""
        return self._add("sequence")

    @contextmanager
    def at(self, place: Statement | None) -> Iterator[None]:
        """Appends to the body of another statement for a while, if one is given."""
        before = self._cursor
        self._cursor = place or before
        yield
        self._cursor = before

    def finish(self, is_wide: bool = False, min_blocks: int = 1) -> tuple[CudaKernel, list[KernelArgument]]:
        """The kernel, and the argument for each parameter that it uses."""
        body = ir.without_dead_code(self._root.body, set())
        text, parameters = ir.printed(body)
        arguments = {symbol: argument for argument, symbol in self._symbols.items()}
        kernel = CudaKernel(text, body, parameters, self.dtype, self.threads, self._shared, is_wide, min_blocks)
        return kernel, [arguments[symbol] for symbol in parameters]

    def _add(self, kind: Any, *operands: Expr) -> Statement:
        self._cursor.body.append(statement := Statement(kind, operands, []))
        return statement
