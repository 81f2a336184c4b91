"""The way from Python into a job: a built-in function, made from a kernel. A ctypes call costs far more."""

import ctypes
from collections.abc import Callable
from functools import cache

from nndsl.backends.cpu.jit import address_of
from nndsl.backends.cpu.jobs.checked import checking
from nndsl.backends.cpu.kernels.catalog import Kernel
from nndsl.backends.cpu.target import Target

METH_FASTCALL = 0x80


class _MethodDefinition(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


@cache
def job_runner(target: Target) -> Callable[..., object]:
    """Takes a job's address, its repeats, the clock and the work queue, and then an array for each space."""
    new_function = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    definition = _MethodDefinition(b"run_job", address_of(Kernel("run_job", target)), METH_FASTCALL, None)
    # The function only points to its definition, so that goes in as its `self`, which it keeps alive.
    runner: Callable[..., object] = new_function(("PyCFunction_NewEx", ctypes.pythonapi))(
        ctypes.addressof(definition), definition, None
    )
    return checking(runner) if target.checked else runner
