"""Writes the Python source of a kernel.

A kernel sees all device memory through one pointer, as the reals `f` and as the 32-bit integers `n`. Addresses, sizes
and constants are its further parameters. So its source holds no text of the user's, and fits any batch and length.
"""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from nndsl.tensor.leaves import Table
from nndsl.tensor.program import Array

Kind = Literal[
    "address", "whole", "scratch", "mask", "table", "values", "number", "size",
    "steps", "batch", "chunks", "owned", "clock", "step", "run", "order",
]  # fmt: skip
"""Of a tensor: its `address`, that of the `whole` data from which its batches come, that of the `scratch` in which a
library leaves it, and the `mask` of its ring. A `table` of integers and one of `values` go by address too. `owned`
counts a block's examples in a persistent kernel. `order` is the address of the rows that each `run` picks.
"""
NAME = re.compile(r"\b[av]\d+\b")


class Parameter(NamedTuple):
    kind: Kind
    subject: Any = None


class Geometry(NamedTuple):
    """A block is a square of threads whose `side` is a power of two. A tile takes `depth` terms at a time.

    A matrix of `large` elements gets tiles of several results for each thread. A recurrence of at most `persistent`
    multiplications for a step of an example is one launch, of at most `resident` blocks.
    """

    side: int = 16
    depth: int = 16
    most_blocks: int = 2**16
    large: int = 2**18
    persistent: int = 2**18
    resident: int = 256
    chunk_rows: int = 256

    @property
    def threads(self) -> int:
        return self.side**2


@dataclass(frozen=True)
class Kernel:
    """`reals` tells which of the parameters after the two pointers are reals. The others are 64-bit integers."""

    text: str
    reals: tuple[bool, ...]
    dtype: str
    threads: int


def plus(*terms: str | int) -> str:
    return " + ".join(str(term) for term in terms if str(term) != "0") or "0"


def times(*factors: str | int) -> str:
    kept = [f"({factor})" if " " in str(factor) else str(factor) for factor in factors if str(factor) != "1"]
    return "0" if "0" in kept else " * ".join(kept) or "1"


class Source:
    def __init__(self, geometry: Geometry, dtype: str) -> None:
        self.geometry, self.dtype = geometry, dtype
        self._lines: list[tuple[str, str | None]] = []
        self._parameters: dict[Parameter, str] = {}
        self._indent, self._names = 1, 0
        self.thread = self.let("cuda.threadIdx.x")

    def parameter(self, kind: Kind, subject: object = None) -> str:
        return self._parameters.setdefault(Parameter(kind, subject), f"a{len(self._parameters)}")

    def size(self, role: str, value: int) -> str:
        """Equal sizes in one role are one parameter, so that the compiler can share the arithmetic on them."""
        return "1" if value == 1 else self.parameter("size", (role, int(value)))

    def table(self, values: Array) -> str:
        return self.parameter("table", Table(values))

    def line(self, text: str, defines: str | None = None) -> None:
        self._lines.append(("    " * self._indent + text, defines))

    def let(self, expression: str) -> str:
        """A name for a value that never changes. The line is left out if nothing uses it."""
        if expression.isdigit() or NAME.fullmatch(expression):
            return expression
        name = self._name()
        self.line(f"{name} = {expression}", name)
        return name

    def variable(self, start: str = "zero") -> str:
        name = self._name()
        self.line(f"{name} = {start}")
        return name

    def divided(self, number: str, divisor: str) -> tuple[str, str]:
        if divisor == "1":
            return number, "0"
        quotient = self.let(f"{number} // {divisor}")
        return quotient, self.let(f"{number} - {times(quotient, divisor)}")

    def when(self, test: str) -> AbstractContextManager[None]:
        return self._block(f"if {test}:")

    @contextmanager
    def loop(self, stop: str | int, start: str | int = 0, step: str | int = 1) -> Iterator[str]:
        """Numba compiles `while` faster than `range`."""
        limit, counter = self.let(str(stop)), self.variable(str(start))
        with self._block(f"while {counter} < {limit}:"):
            yield counter
            self.line(f"{counter} += {step}")

    def across_grid(self, count: str) -> AbstractContextManager[str]:
        """Each number below `count`, on one thread of the launch."""
        threads = self.geometry.threads
        return self.loop(count, f"cuda.blockIdx.x * {threads} + {self.thread}", f"cuda.gridDim.x * {threads}")

    def meet(self) -> None:
        self.line("cuda.syncthreads()")

    def finished(self) -> tuple[Kernel, tuple[Parameter, ...]]:
        """Names are numbered anew in the order of their use, so that equal kernels have equal text."""
        kept, used = list[str](), set[str]()
        for text, defines in reversed(self._lines):
            if defines is None or defines in used:
                kept.append(text)
                used.update(NAME.findall(text))
        body = "\n".join(reversed(kept))
        order = list(dict.fromkeys(NAME.findall(body)))
        arguments, values = ([name for name in order if name[0] == letter] for letter in "av")
        renamed = {name: f"{name[0]}{number}" for names in (arguments, values) for number, name in enumerate(names)}
        text = NAME.sub(lambda name: renamed[name[0]], f"def kernel({', '.join(['f', 'n', *arguments])}):\n{body}\n")
        named = {name: parameter for parameter, name in self._parameters.items()}
        parameters = tuple(named[name] for name in arguments)
        reals = tuple(parameter.kind == "number" for parameter in parameters)
        return Kernel(text, reals, self.dtype, self.geometry.threads), parameters

    def _name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    @contextmanager
    def _block(self, header: str) -> Iterator[None]:
        self.line(header)
        self._indent += 1
        yield
        self._indent -= 1
