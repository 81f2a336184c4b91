"""A device that runs the very LLVM instructions that NVIDIA's compiler gets, on the processor.

The simulator runs a kernel's source, so it says nothing of how that is translated: of integers' widths, for one.
"""

import ctypes
import ctypes.util
import math
import threading
from ctypes import CFUNCTYPE, c_double, c_float, c_int, c_int64, c_void_p

import numpy as np
from llvmlite import binding, ir

from nndsl.backends.cuda.codegen.translation import INT32, INT64, translate
from nndsl.backends.cuda.codegen.writer import DeviceProperties
from nndsl.backends.cuda.driver.simulator import Simulator

LIBC, LIBM = ctypes.CDLL(None), ctypes.CDLL(ctypes.util.find_library("m"))
BARRIER_BYTES = 256


class Builder(ir.IRBuilder):
    """What only a GPU has comes from the function's first three arguments, or from the C library."""

    def call(self, function, arguments, **options):
        block, thread, barrier = self.function.args[:3]
        if "read.ptx.sreg" in function.name:
            return block if "ctaid" in function.name else thread
        if function.name == "llvm.nvvm.barrier0":
            return self._outside("pthread_barrier_wait", INT32, [barrier])
        name, real = function.name.removeprefix("__nv_"), arguments[0].type
        if "pi" in name:
            angle = self.fmul(self.fpext(arguments[0], ir.DoubleType()), ir.DoubleType()(math.pi))
            return self.fptrunc(self._outside(name[:3], ir.DoubleType(), [angle]), real)
        return self._outside(name, real, arguments)

    def asm(self, type_, text, constraints, arguments, side_effect):
        assert text.startswith("rcp.")
        return self.fdiv(arguments[0].type(1), arguments[0])

    def _outside(self, name, result, arguments):
        address = ctypes.cast(getattr(LIBC if "pthread" in name else LIBM, name), c_void_p).value
        pointer = ir.FunctionType(result, [argument.type for argument in arguments]).as_pointer()
        return super().call(self.inttoptr(INT64(address), pointer), arguments)


class OnProcessor(Simulator):
    properties = DeviceProperties(threads=32, sms=2)

    def launcher(self, kernel, blocks, parameters):
        function, engine = self.function(kernel)
        pointers = (c_void_p * (2 + len(kernel.parameters))).from_address(parameters)
        shared = (ctypes.c_uint8 * (kernel.shared * np.dtype(kernel.dtype).itemsize)).from_address(
            engine.get_global_value_address("shared_memory")
        )

        def play(thread, barrier, values):
            for block in reversed(range(blocks)):
                if not thread:
                    ctypes.memset(shared, 0xFF, len(shared))
                LIBC.pthread_barrier_wait(barrier)
                function(block, thread, barrier, *values)
                LIBC.pthread_barrier_wait(barrier)

        def launch():
            barrier = ctypes.create_string_buffer(BARRIER_BYTES)
            LIBC.pthread_barrier_init(barrier, None, kernel.threads)
            values = [type_.from_address(at).value for type_, at in zip(function.argtypes[3:], pointers, strict=True)]
            threads = [threading.Thread(None, play, args=(n, barrier, values)) for n in range(kernel.threads)]
            for action in (threading.Thread.start, threading.Thread.join):
                for thread in threads:
                    action(thread)

        return launch

    def _load(self, kernel):
        real, c_real = (ir.FloatType(), c_float) if kernel.dtype == "float32" else (ir.DoubleType(), c_double)
        rest = [(real, c_real) if name.operator == "real" else (INT64, c_int64) for name in kernel.parameters]
        pointers = [(type_.as_pointer(), c_void_p) for type_ in (INT64, real, INT32)]
        types, c_types = zip((INT32, c_int), (INT32, c_int), *pointers, *rest, strict=True)
        module = ir.Module()
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), types), "kernel")
        builder = Builder(function.append_basic_block())
        translate(kernel, builder, function.args[3:])
        builder.ret_void()
        module.globals["shared_memory"].linkage = ""
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
        parsed = binding.parse_assembly(str(module))
        parsed.verify()
        engine = binding.create_mcjit_compiler(
            parsed, binding.Target.from_default_triple().create_target_machine(opt=0)
        )
        engine.finalize_object()
        return CFUNCTYPE(None, *c_types)(engine.get_function_address("kernel")), engine
