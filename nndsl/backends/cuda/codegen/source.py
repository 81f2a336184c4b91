"""Writes the Python source of a kernel.

A kernel sees all device memory through one pointer, as the reals `f` and as the 32-bit integers `n`, and its block's
shared memory as `near`. The sizes of layers are literals. Its parameters are 64-bit words `a0`..., indexes `i0`... and
reals `r0`...; so its source holds no text of the user's, and equal layers share it.
"""

import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from nndsl.passes.layout import divide_up
from nndsl.tensor.leaves import Table
from nndsl.tensor.program import Array

Kind = Literal[
    "address", "scratch", "table", "values", "order", "clock", "mask", "steps", "batch", "step", "blocks", "number"
]
"""Of a tensor: its `address`, that of the `scratch` in which a library leaves it, and the `mask` of its ring. A `table`
of integers and one of `values` go by address too, as does the `order` in which training picks rows. `blocks` counts
those of a launch up to the end of one of its parts.
"""
LETTERS = {"mask": "i", "steps": "i", "batch": "i", "step": "i", "blocks": "i", "number": "r"}
GIVEN = "block", "thread", "near", "f", "n"
NAME = re.compile(r"\b[airv]\d+\b")
SHARED_BYTES, WIDEST_LOAD_BYTES = 48 * 2**10, 16


class Parameter(NamedTuple):
    kind: Kind
    subject: Any = None


class Geometry(NamedTuple):
    """A block has `threads`, and a launch takes so many `launch_cycles` before any of them runs.

    A product of `large` multiplications or more suits cuBLAS.
    """

    threads: int = 256
    processors: int = 128
    launch_cycles: float = 1500
    large: int = 2**27


@dataclass(frozen=True)
class CudaKernel:
    """`shared` counts reals. Indexes have 32 bits, unless it `is_wide`. A processor holds `resident` blocks or more."""

    text: str
    dtype: str
    threads: int
    shared: int = 0
    is_wide: bool = False
    resident: int = 1

    @property
    def parameters(self) -> list[str]:
        """The reals come last."""
        return NAME.findall(self.text.partition("\n")[0])


def plus(*terms: str | int) -> str:
    return " + ".join(str(term) for term in terms if str(term) != "0") or "0"


def times(*factors: str | int) -> str:
    kept = [f"({factor})" if " " in str(factor) else str(factor) for factor in factors if str(factor) != "1"]
    return "0" if "0" in kept else " * ".join(kept) or "1"


class _Line(NamedTuple):
    text: str
    defines: str | None


class Place(NamedTuple):
    """Where lines go."""

    lines: list[Any]
    indent: int


class Source:
    def __init__(self, geometry: Geometry, dtype: str) -> None:
        self.geometry, self.dtype = geometry, dtype
        self._whole = self._place = Place([], 1)
        self._parameters: dict[Parameter, str] = {}
        self._names = self._shared = 0

    def parameter(self, kind: Kind, subject: object = None) -> str:
        name = f"{LETTERS.get(kind, 'a')}{len(self._parameters)}"
        return self._parameters.setdefault(Parameter(kind, subject), name)

    def table(self, values: Array) -> str:
        return self.parameter("table", Table(values))

    def share(self, count: int) -> None:
        self._shared = max(self._shared, count)

    def line(self, text: str, defines: str | None = None) -> None:
        self._place.lines.append(_Line("    " * self._place.indent + text, defines))

    def let(self, expression: str) -> str:
        """A name for a value that never changes. The line is left out if nothing uses it."""
        if expression.isalnum():
            return expression
        name = self._name()
        self.line(f"{name} = {expression}", name)
        return name

    def unpacked(self, expression: str, count: int) -> list[str]:
        names = [self._name() for _ in range(count)]
        self.line(f"{', '.join(names)} = {expression}")
        return names

    def variable(self, start: str = "zero") -> str:
        name = self._name()
        self.line(f"{name} = {start}")
        return name

    def divided(self, number: str, divisor: str | int) -> tuple[str, str]:
        """Neither is below zero."""
        if str(divisor) == "1" or number == "0":
            return self.let(number), "0"
        quotient = self.let(f"{times(number)} // {divisor}")
        return quotient, self.let(f"{number} - {times(quotient, divisor)}")

    def when(self, test: str) -> AbstractContextManager[None]:
        return self._block(f"if {test}:")

    @contextmanager
    def loop(self, stop: str | int, start: str | int = 0, step: str | int = 1, unroll: int = 1) -> Iterator[str]:
        """The loads of `unroll` rounds wait for memory together."""
        if (stop, start) == (1, 0):
            yield "0"
            return
        counter = self._name()
        with self._block(f"for {counter} in counting({start}, {stop}, {step}, {unroll}):"):
            yield counter

    @contextmanager
    def across_block(self, count: int) -> Iterator[str]:
        """Each number below `count`, on one thread."""
        threads = self.geometry.threads
        with self.loop(divide_up(count, threads)) as turn:
            number = self.let(plus(times(turn, threads), "thread"))
            with self.when(f"{number} < {count}") if count % threads else nullcontext():
                yield number

    def barrier(self) -> None:
        self.line("barrier()")

    def mark(self) -> Place:
        """More lines can be put here later."""
        self._place.lines.append(later := Place([], self._place.indent))
        return later

    @contextmanager
    def at(self, place: Place | None) -> Iterator[None]:
        before, self._place = self._place, place or self._place
        yield
        self._place = before

    def finished(self, is_wide: bool = False, resident: int = 1) -> tuple[CudaKernel, tuple[Parameter, ...]]:
        """Names are numbered anew in the order of their use, so that equal kernels have equal text."""
        kept, used = list[str](), set[str]()
        for text, defines in reversed(list(_lines(self._whole))):
            if defines is None or defines in used:
                kept.append(text)
                used.update(NAME.findall(text))
        body = "\n".join(reversed(kept))
        order = list(dict.fromkeys(NAME.findall(body)))
        kinds = [[name for name in order if name[0] == letter] for letter in "airv"]
        renamed = {name: f"{name[0]}{number}" for names in kinds for number, name in enumerate(names)}
        arguments = [name for names in kinds[:-1] for name in names]
        text = NAME.sub(lambda name: renamed[name[0]], f"def kernel({', '.join([*GIVEN, *arguments])}):\n{body}\n")
        named = {name: parameter for parameter, name in self._parameters.items()}
        kernel = CudaKernel(text, self.dtype, self.geometry.threads, self._shared, is_wide, resident)
        return kernel, tuple(named[name] for name in arguments)

    def _name(self) -> str:
        self._names += 1
        return f"v{self._names}"

    @contextmanager
    def _block(self, header: str) -> Iterator[None]:
        self.line(header)
        with self.at(self._place._replace(indent=self._place.indent + 1)):
            yield


def _lines(place: Place) -> Iterator[_Line]:
    for entry in place.lines:
        yield from _lines(entry) if isinstance(entry, Place) else [entry]
