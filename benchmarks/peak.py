"""The machine's limits, on every core: arithmetic with nothing to load or store, and reading from memory."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
from llvmlite import binding as llvm
from llvmlite import ir
from numba import njit, types
from numba.extending import intrinsic

from nndsl.backends.cpu.codegen.emitter import Emitter, Local, Value
from nndsl.backends.cpu.target import host_target

CHAINS = 12
TURNS = 2 * 10**7
TRIES = 7
TARGET = host_target(4)
DOT_PRODUCTS = {
    "bfloat16": (2, {"avx512bf16": "vdpbf16ps"}),
    "int8": (4, {"avx512vnni": "vpdpbusd", "avxvnni": "$(vex$) vpdpbusd"}),
}
"""The products that a lane sums in one instruction, and that instruction by the x86 feature that has it."""
MEMORY_BYTES = 2**29  # far more than any cache
STREAMS = (1, 2, 4, 8)
"""A core prefetches for several streams at once, so it may read them faster than one."""


@cache
def _spinner(instruction: str | None) -> Callable[[np.ndarray, int], float]:
    """Runs independent chains of that instruction, or of FMAs."""
    llvm.initialize_native_asmparser()

    @intrinsic
    def chains(typing_context, address, turns):
        def generate(context, builder, signature, arguments):
            emit = Emitter(builder, TARGET)
            address, turns = (Value(emit, argument) for argument in arguments)
            factor, *starts = (address.load(emit.vector, number * TARGET.vector_bytes) for number in range(1 + CHAINS))
            sums = [Local(start) for start in starts]
            kind = ir.FunctionType(emit.vector, [emit.vector] * 2)
            with emit.range(turns):
                for total in sums:
                    if instruction:
                        operands = [factor.llvm, total.value.llvm]
                        total.value = factor.new(
                            builder.asm(kind, f"{instruction} $1, $1, $0", "=v,v,0", operands, True)
                        )
                    else:
                        total.value = factor.fma(factor, total.value)
            for number, total in enumerate(sums):
                address.store(total.value, number * TARGET.vector_bytes)
            return context.get_dummy_value()

        return types.void(address, turns), generate

    @njit(nogil=True)
    def spin(values, turns):
        chains(np.int64(values.ctypes.data), turns)
        return values.sum()

    return spin


def _least_seconds(work: Callable[[int], object], threads: int) -> float:
    def seconds() -> float:
        start = time.perf_counter()
        list(pool.map(work, range(threads)))
        return time.perf_counter() - start

    with ThreadPoolExecutor(threads) as pool:
        return min(seconds() for _ in range(TRIES))


def peak_operations(threads: int, precision: str = "float32") -> float:
    """Multiplications and additions a second: by FMA, unless the processor has a dot product for that precision."""
    products, instructions = DOT_PRODUCTS.get(precision, (1, {}))
    instruction = next((text for feature, text in instructions.items() if TARGET.has(feature)), None)
    spin = _spinner(instruction)
    seconds = _least_seconds(lambda _: spin(np.zeros((1 + CHAINS) * TARGET.lanes, np.float32), TURNS), threads)
    return 2 * threads * CHAINS * TURNS * TARGET.lanes * (products if instruction else 1) / seconds


@njit(nogil=True)
def _read(streams):
    total = 0
    for place in range(len(streams[0])):
        for stream in streams:
            total ^= stream[place]
    return total


def peak_bandwidth(threads: int) -> float:
    """Bytes a second."""
    shares = np.ones((threads, MEMORY_BYTES // threads // 64 * 8), np.int64)
    seconds = (_least_seconds(lambda n, k=count: _read(tuple(np.split(shares[n], k))), threads) for count in STREAMS)
    return shares.nbytes / min(seconds)
