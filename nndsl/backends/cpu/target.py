"""The processor that kernels are compiled for. It is a value that is passed down, of which the host is one."""

import os
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numba
import numpy as np
from llvmlite import binding as llvm
from numba.core.codegen import get_host_cpu_features

TALLEST_TILE = 8
"""Rows of a microkernel. Each row's address takes a general register, of which x86-64 has 16."""


@dataclass(frozen=True)
class Target:
    """LLVM's triple, processor and features; and the size of a real number.

    Kernels go by the `features` alone, so those must list even what the `cpu` implies.
    """

    triple: str
    cpu: str
    features: str
    item_bytes: int
    checked: bool = False
    """Whether each load and store tests its bounds."""

    def has(self, feature: str) -> bool:
        return f"+{feature}" in self.features.split(",")

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"f{self.item_bytes}")

    @cached_property
    def is_x86(self) -> bool:
        return self.triple.startswith("x86_64")

    @cached_property
    def is_wasm(self) -> bool:
        return self.triple.startswith("wasm")

    @cached_property
    def is_microcontroller(self) -> bool:
        """It has little memory, and no vectors: LLVM makes an instruction for each lane."""
        return self.triple.startswith("thumb")

    @cached_property
    def pointer_bytes(self) -> int:
        return 4 if self.is_wasm or self.is_microcontroller else 8

    @cached_property
    def is_arm64(self) -> bool:
        return self.triple.startswith(("aarch64", "arm64"))

    @cached_property
    def vector_bytes(self) -> int:
        return 64 if self.has("avx512f") else 32 if self.has("avx") else 16

    @cached_property
    def registers(self) -> int:
        """Vector registers. WebAssembly may run on any x86, and a microcontroller has 32 for one lane each."""
        if self.is_microcontroller:
            return 8
        return 16 if self.is_wasm or (self.is_x86 and not self.has("avx512f")) else 32

    @cached_property
    def most_sums(self) -> int:
        """The registers that operands leave free. V8 loads all those of a loop's turn before it uses any."""
        return self.registers - (8 if self.is_wasm else 4)

    @cached_property
    def block_bytes(self) -> int:
        """The sums that wait for an epilogue take half of a 32 kB L1, which leaves the rest for the operands."""
        return 1024 if self.is_microcontroller else 16 * 1024

    @cached_property
    def sum_bytes(self) -> int:
        """From one sum's block to the next in the scratch: room for the largest, and padding against set conflicts."""
        return self.block_bytes * 9 // 8 + 64

    @cached_property
    def can_permute(self) -> bool:
        """Whether it permutes float32 lanes by a vector of indexes."""
        return self.item_bytes == 4 and (self.has("avx2") or self.has("avx512f"))

    @cached_property
    def has_fma(self) -> bool:
        """Whether it multiplies and adds with one rounding."""
        return self.has("fma") or self.has("avx512f") or self.is_arm64

    @cached_property
    def has_fma_by_element(self) -> bool:
        """Whether one factor of an FMA may be any lane of a register, as in NEON, so that it needs no broadcast."""
        return self.is_arm64

    @cached_property
    def has_bfloat16_dot(self) -> bool:
        return self.has("bf16") if self.is_arm64 else self.has("avx512bf16") and self.vector_bytes == 64

    @cached_property
    def has_int8_dot(self) -> bool:
        """Whether one instruction adds four products of bytes to each lane: VNNI, or ARM's SDOT."""
        return self.has("dotprod" if self.is_arm64 else "avx512vnni" if self.vector_bytes == 64 else "avxvnni")

    @cached_property
    def lanes(self) -> int:
        return self.vector_bytes // self.item_bytes

    @cached_property
    def widest_tile(self) -> int:
        """The most vectors of columns that a microkernel makes at once (BLIS's nr).

        Six rows of them fill three quarters of the registers: the tile is 6 x 4 with 32 of those, and 6 x 2 with 16.
        """
        return self.registers // 8

    def tile_height(self, width: int) -> int:
        """A microkernel's rows (mr): an even number, whose sums leave registers for the operands.

        By element, each row also holds a vector of left values, and the weights pass through two registers.
        """
        most = (self.registers - 2) // (width + 1) if self.has_fma_by_element else self.most_sums // width
        return min(TALLEST_TILE, most // 2 * 2)


def host_target(item_bytes: int = 4) -> Target:
    return Target(*_host(), item_bytes, checked=os.environ.get("NNDSL_CHECKED", "") not in ("", "0"))


def is_host(target: Target) -> bool:
    return (target.triple, target.cpu, target.features) == _host()


@cache
def _host() -> tuple[str, str, str]:
    """What Numba compiles for: this processor, unless `NUMBA_CPU_NAME` or `NUMBA_CPU_FEATURES` say otherwise."""
    features = get_host_cpu_features() if numba.config.CPU_FEATURES is None else numba.config.CPU_FEATURES
    return llvm.get_process_triple(), numba.config.CPU_NAME or llvm.get_host_cpu_name(), features
