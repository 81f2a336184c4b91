"""A stand-in for NVIDIA's driver and for cuBLAS, with their C signatures, that runs kernels in the simulator.

NVIDIA's own Python bindings load it as `libcuda.so.1`, so each call goes through them as it would on a GPU. It
refuses what the driver would: a call with no context, a bad address, or a wait while a graph is being recorded.
"""

import ctypes
import os
import re
import subprocess
import tempfile
import threading
import traceback
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_float, c_int, c_size_t, c_uint, c_void_p
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from nndsl.backends.cuda.driver.simulator import Simulator

SHIM = """
void *(*find)(const char *);
int cuGetProcAddress_v2(const char *name, void **found, int version, unsigned long long flags, int *status) {
  *found = find(name);
  if (status) *status = !*found;
  return 0;
}
"""
OUT_OF_MEMORY, NO_DEVICE, UNKNOWN, STREAM, CONTEXT = 2, 100, 999, 0x5000, 0xC000
INT, WORD = POINTER(c_int), POINTER(c_size_t)
NEED_NO_CONTEXT = ("cuInit", "cuDevice", "cuDriver", "cuCtxPush", "cuPointer")
SIGNATURES = {}


def takes(*types):
    return lambda method: SIGNATURES.setdefault(method.__name__, CFUNCTYPE(c_int, *types)) and method


class Driver(threading.local):
    contexts = 0


class StandIn:
    """`STAND_IN` may describe a lesser machine: `no-gpu`, `old-driver` or `old-gpu`."""

    def __init__(self):
        self.simulator, self.thread, self.machine = Simulator(), Driver(), os.environ.get("STAND_IN")
        self.kernels, self.objects, self.recording, self.calls = {}, [None], None, []
        self.callbacks = {name: signature(self._guarded(name)) for name, signature in SIGNATURES.items()}

    def _guarded(self, name):
        def call(*arguments):
            try:
                assert self.thread.contexts or name.startswith(NEED_NO_CONTEXT), f"{name} has no context"
                self.calls.append(name)
                return getattr(self, name)(*arguments) or 0
            except Exception:
                traceback.print_exc()
                return UNKNOWN

        return call

    def _handle(self, thing):
        self.objects.append(thing)
        return len(self.objects) - 1

    def _queue(self, stream, work):
        assert stream == STREAM
        work() if self.recording is None else self.recording.append(work)

    def _memory(self, address, size):
        """Within one live allocation."""
        assert any(start <= address <= start + room - size for start, room in self.simulator._sizes.items())
        return address

    def _copy(self, stream, target, source, size):
        assert self.recording is None
        self._queue(stream, lambda: ctypes.memmove(target, source, size))

    @takes(c_uint)
    def cuInit(self, flags):
        return NO_DEVICE * (self.machine == "no-gpu")

    @takes(INT)
    def cuDriverGetVersion(self, version):
        version[0] = 12080 if self.machine == "old-driver" else 13000

    @takes(INT)
    def cuDeviceGetCount(self, count):
        count[0] = 1

    @takes(INT, c_int)
    def cuDeviceGet(self, device, number):
        device[0] = number

    @takes(c_void_p, c_int, c_int)
    def cuDeviceGetName(self, name, length, device):
        ctypes.memmove(name, b"Stand-in\0", 9)

    @takes(INT, c_int, c_int)
    def cuDeviceGetAttribute(self, value, attribute, device):
        value[0] = {16: 2, 75: 6 if self.machine == "old-gpu" else 9, 76: 0}[attribute]

    @takes(WORD, c_int)
    def cuDeviceTotalMem(self, size, device):
        size[0] = 2**30

    @takes(WORD, c_int)
    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = CONTEXT

    @takes(c_size_t)
    def cuCtxPushCurrent(self, context):
        assert context == CONTEXT
        self.thread.contexts += 1

    @takes(WORD)
    def cuCtxPopCurrent(self, context):
        self.thread.contexts -= 1

    @takes(WORD, c_uint)
    def cuStreamCreate(self, stream, flags):
        stream[0] = STREAM

    @takes(c_size_t)
    def cuStreamSynchronize(self, stream):
        assert stream == STREAM and self.recording is None

    @takes(WORD, WORD)
    def cuMemGetInfo(self, free, total):
        free[0], total[0] = self.simulator.free_bytes(), 2**30

    @takes(WORD, c_size_t)
    def cuMemAlloc(self, address, size):
        assert size
        if size > 2**29:
            return OUT_OF_MEMORY
        address[0] = self.simulator._allocate(size)
        return 0

    @takes(WORD, c_size_t, c_uint)
    def cuMemHostAlloc(self, address, size, flags):
        address[0] = self.simulator._allocate(size)

    @takes(WORD, c_size_t, c_uint)
    def cuMemHostGetDevicePointer(self, address, on_host, flags):
        address[0] = on_host

    @takes()
    def cuCtxSynchronize(self):
        assert self.recording is None

    @takes(c_size_t)
    def cuMemFree(self, address):
        self.simulator._free(address)

    @takes(INT, c_int, c_size_t)
    def cuPointerGetAttribute(self, value, attribute, address):
        value[0] = {9: 0}[attribute]  # the number of the device

    @takes(c_uint, INT, POINTER(INT), c_size_t)
    def cuPointerGetAttributes(self, count, attributes, values, address):
        for number in range(count):
            values[number][0] = {2: 2, 8: 0, 9: 0}[attributes[number]]  # device memory, not managed, of device 0

    @takes(c_size_t, c_size_t, c_size_t, c_size_t)
    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self._copy(stream, self._memory(target, size), source, size)

    @takes(c_size_t, c_size_t, c_size_t, c_size_t)
    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        self._copy(stream, target, self._memory(source, size), size)

    @takes(c_size_t, c_size_t, c_size_t, c_size_t)
    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        self._copy(stream, self._memory(target, size), self._memory(source, size), size)

    @takes(c_size_t, ctypes.c_ubyte, c_size_t, c_size_t)
    def cuMemsetD8Async(self, address, value, size, stream):
        self._queue(stream, lambda: ctypes.memset(self._memory(address, size), value, size))

    @takes(WORD, c_char_p)
    def cuModuleLoadData(self, module, image):
        module[0] = self._handle(image.decode())

    @takes(WORD, c_size_t, c_char_p)
    def cuModuleGetFunction(self, function, module, name):
        ptx = self.objects[module]
        kernel, head = self.kernels[ptx], ptx.partition(f".entry {name.decode()}(")[2].partition(")")[0]
        real = {"float32": "f32", "float64": "f64"}[kernel.dtype]
        assert re.findall(r"\.param \.(\w+)", head) == [
            "u64",
            "u64",
            *(real if x.operator == "real" else "u64" for x in kernel.parameters),
        ]
        function[0] = self._handle(kernel)

    @takes(c_size_t, *[c_uint] * 7, c_size_t, WORD, c_size_t)
    def cuLaunchKernel(self, function, blocks, *rest):
        (*shape, stream, parameters, extra), kernel = rest, self.objects[function]
        assert blocks and shape == [1, 1, kernel.threads, 1, 1, 0] and not extra
        words = np.array(
            [c_size_t.from_address(place).value for place in parameters[: 2 + len(kernel.parameters)]], np.uint64
        )
        pointers = np.uint64(words.ctypes.data + 8 * np.arange(len(words)))  # the driver copies them at once
        launch = self.simulator.launcher(kernel, blocks, pointers.ctypes.data)
        self._queue(stream, lambda kept=(words, pointers): launch())

    @takes(c_size_t, c_int)
    def cuStreamBeginCapture(self, stream, mode):
        assert stream == STREAM and self.recording is None
        self.recording = []

    @takes(c_size_t, WORD)
    def cuStreamEndCapture(self, stream, graph):
        graph[0], self.recording = self._handle(self.recording), None

    @takes(WORD, c_size_t, c_size_t)
    def cuGraphInstantiateWithFlags(self, ready, graph, flags):
        ready[0] = self._handle(list(self.objects[graph]))

    @takes(c_size_t)
    def cuGraphDestroy(self, graph):
        self.objects[graph] = None

    @takes(c_size_t)
    def cuGraphExecDestroy(self, ready):
        self.objects[ready] = None

    @takes(c_size_t, c_size_t)
    def cuGraphLaunch(self, ready, stream):
        for work in self.objects[ready]:
            self._queue(stream, work)

    @takes(POINTER(c_void_p))
    def cublasCreate_v2(self, handle):
        handle[0] = self._handle({})

    @takes(c_void_p, c_void_p)
    def cublasSetStream_v2(self, handle, stream):
        self.objects[handle]["stream"] = stream

    @takes(c_void_p, c_void_p, c_size_t)
    def cublasSetWorkspace_v2(self, handle, address, size):
        self._memory(address, size)

    @takes(c_void_p, *[c_int] * 5, POINTER(c_float), *[c_void_p, c_int] * 2, POINTER(c_float), c_void_p, c_int)
    def cublasSgemm_v2(self, handle, turn_a, turn_b, m, n, k, alpha, a, lda, b, ldb, beta, c, ldc):
        def matrix(address, pitch, rows, columns, is_turned):
            rows, columns = (columns, rows) if is_turned else (rows, columns)
            assert pitch >= rows
            stored = (c_float * (pitch * columns)).from_address(self._memory(address, 4 * pitch * columns))
            by_columns = np.ctypeslib.as_array(stored).reshape(columns, pitch)[:, :rows].T
            return by_columns.T if is_turned else by_columns

        assert (alpha[0], beta[0]) == (1, 0)
        left, right, out = matrix(a, lda, m, k, turn_a), matrix(b, ldb, k, n, turn_b), matrix(c, ldc, m, n, False)
        self._queue(self.objects[handle]["stream"], lambda: np.copyto(out, left @ right))


@cache
def install():
    """For the rest of the process."""
    from nndsl.backends.cuda.driver import cublas, gpu

    stand_in, compile_ptx = StandIn(), gpu.ptx_of
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "libcuda.so.1")
        command = ["cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o", path, "-x", "c", "-"]
        subprocess.run(command, input=SHIM, text=True, check=True)
        library = ctypes.CDLL(path)
    addresses = {name.encode(): ctypes.cast(call, c_void_p).value for name, call in stand_in.callbacks.items()}
    stand_in.find = CFUNCTYPE(c_void_p, c_char_p)(addresses.get)
    c_void_p.in_dll(library, "find").value = ctypes.cast(stand_in.find, c_void_p).value

    def remembered(kernel, capability):
        stand_in.kernels[ptx := compile_ptx(kernel, capability)] = kernel
        return ptx

    gpu.ptx_of, gpu.Gpu.properties = remembered, Simulator.properties
    cublas.load_library = lambda: SimpleNamespace(**stand_in.callbacks)
    return stand_in
