"""The processor's peak: multiplications and additions a second, on every core, with nothing to load or store."""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numba import njit, types
from numba.extending import intrinsic

from nndsl.backends.cpu.codegen.emitter import Emitter, Local, Value
from nndsl.backends.cpu.target import host_target

CHAINS = 12
TURNS = 2 * 10**7
TRIES = 7
TARGET = host_target(4)


@intrinsic
def _chains(typing_context, address, turns):
    def generate(context, builder, signature, arguments):
        emit = Emitter(builder, TARGET)
        address, turns = (Value(emit, argument) for argument in arguments)
        factor, *starts = (address.load(emit.vector, number * TARGET.vector_bytes) for number in range(1 + CHAINS))
        sums = [Local(start) for start in starts]
        with emit.range(turns):
            for total in sums:
                total.value = factor.fma(factor, total.value)
        for number, total in enumerate(sums):
            address.store(total.value, number * TARGET.vector_bytes)
        return context.get_dummy_value()

    return types.void(address, turns), generate


@njit(nogil=True)
def _spin(values, turns):
    _chains(np.int64(values.ctypes.data), turns)
    return values.sum()


def peak_operations(threads: int) -> float:
    def seconds() -> float:
        start = time.perf_counter()
        list(pool.map(lambda _: _spin(np.zeros((1 + CHAINS) * TARGET.lanes, np.float32), TURNS), range(threads)))
        return time.perf_counter() - start

    with ThreadPoolExecutor(threads) as pool:
        return 2 * threads * CHAINS * TURNS * TARGET.lanes / min(seconds() for _ in range(TRIES))
