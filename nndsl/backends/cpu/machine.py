"""The processor that Numba compiles for, as far as kernels need to know it."""

import os
from dataclasses import dataclass
from functools import cache

from numba.core.registry import cpu_target

TALLEST_TILE = 8
"""Rows of a microkernel. Each row's address takes a general register, of which x86-64 has 16."""


@dataclass(frozen=True)
class Machine:
    vector_bytes: int
    registers: int
    item_bytes: int
    is_x86: bool
    can_permute: bool = False
    """Whether it permutes float32 lanes by a vector of indexes."""
    checked: bool = False
    """Whether each load and store tests its bounds."""
    fuses: bool = True
    """Whether it multiplies and adds with one rounding."""

    @property
    def lanes(self) -> int:
        return self.vector_bytes // self.item_bytes

    @property
    def widest_tile(self) -> int:
        """In vectors."""
        return self.registers // 8

    def tile_height(self, width: int) -> int:
        """The rows of accumulators that leave a register for each vector of weights, and a few more."""
        return min(TALLEST_TILE, (self.registers - 4) // width // 2 * 2)


@cache
def processor() -> tuple[str, str, str]:
    """The triple, name and features. `NUMBA_CPU_NAME` and `NUMBA_CPU_FEATURES` override the host's."""
    triple, name, features = cpu_target.target_context.codegen().magic_tuple()
    return triple, name, features


def host_machine(item_bytes: int) -> Machine:
    triple, _, listed = processor()
    features, is_x86 = listed.split(","), triple.startswith("x86_64")
    checked = os.environ.get("NNDSL_CHECKED", "") not in ("", "0")
    if "+avx512f" in features:
        return Machine(64, 32, item_bytes, is_x86, item_bytes == 4, checked)
    vector_bytes, registers = 32 if "+avx" in features else 16, 16 if is_x86 else 32
    can_permute, fuses = "+avx2" in features and item_bytes == 4, "+fma" in features or not is_x86
    return Machine(vector_bytes, registers, item_bytes, is_x86, can_permute, checked, fuses)
