"""A GPU, through NVIDIA's bindings of the driver. It shares the device's primary context with other libraries."""

import ctypes
import os
import weakref
from functools import partial
from typing import Any

import numpy as np
from cuda.bindings import driver
from typing_extensions import Self

from nndsl.backends.cuda.codegen.compiler import ENTRY, ptx_of
from nndsl.backends.cuda.codegen.ir import CudaKernel
from nndsl.backends.cuda.driver.device import MAPPED_BYTES, Device, Work
from nndsl.errors import ZooError
from nndsl.tensor.program import Array

LEAST_DRIVER = 13000  # CUDA 13.0, whose compiler makes the PTX
LEAST_CAPABILITY = (7, 5)  # the oldest that CUDA 13 supports
LONGEST_NAME = 256
SUCCESS = driver.CUresult.CUDA_SUCCESS
ON_THE_CPU = "or use the target `cpu`"


def checked(returned: tuple[Any, ...]) -> Any:
    """Each call of the driver gives its status, and then any result."""
    if returned[0] is SUCCESS:
        return returned[-1]
    if returned[0] == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
        raise ZooError("the GPU is out of memory", hint=f"take fewer rows at a time, {ON_THE_CPU}")
    raise ZooError(f"the CUDA driver failed with {returned[0].name}", hint=f"see `nvidia-smi`, {ON_THE_CPU}")


def found_gpus() -> list[Any]:
    """The GPUs that the driver shows. Raises if there is none, or no driver that is new enough."""
    try:
        started = driver.cuInit(0)
    except RuntimeError:  # the bindings found no library to load
        raise ZooError("no NVIDIA driver is installed", hint=f"install one for CUDA 13, {ON_THE_CPU}") from None
    count = 0
    if started[0] != driver.CUresult.CUDA_ERROR_NO_DEVICE:
        checked(started)
        count = checked(driver.cuDeviceGetCount())
    if not count:
        raise ZooError(
            "the NVIDIA driver finds no GPU", hint=f"see `nvidia-smi` and CUDA_VISIBLE_DEVICES, {ON_THE_CPU}"
        )
    if (version := checked(driver.cuDriverGetVersion())) < LEAST_DRIVER:
        message = f"the NVIDIA driver is for CUDA {version // 1000}.{version % 1000 // 10}, and the kernels need 13.0"
        raise ZooError(message, hint=f"install a newer driver, {ON_THE_CPU}")
    return [checked(driver.cuDeviceGet(number)) for number in range(count)]


def capability_of(gpu: Any) -> tuple[int, int]:
    names = driver.CUdevice_attribute
    parts = names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR
    major, minor = (checked(driver.cuDeviceGetAttribute(part, gpu)) for part in parts)
    return major, minor


def description_of(gpu: Any) -> str:
    name = checked(driver.cuDeviceGetName(LONGEST_NAME, gpu)).partition(b"\0")[0].decode(errors="replace")
    major, minor = capability_of(gpu)
    return f"{name}, {checked(driver.cuDeviceTotalMem(gpu)) / 2**30:.0f} GiB, compute capability {major}.{minor}"


class Gpu(Device):
    """The first GPU that the driver shows, with a stream of its own."""

    stream: Any = 0  # the default one, until it has its own

    def __init__(self) -> None:
        super().__init__()
        gpu = found_gpus()[0]
        self._is_forked = False
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=partial(setattr, self, "_is_forked", True))
        self._capability = capability_of(gpu)
        if self._capability < LEAST_CAPABILITY:
            message = f"this GPU is too old for CUDA 13, which needs compute capability 7.5: {description_of(gpu)}"
            raise ZooError(message, hint=f"choose another with CUDA_VISIBLE_DEVICES, {ON_THE_CPU}")
        self._in_flight: list[Array] = []  # the driver does not promise to have read an array before the next wait
        self._unused_graphs: list[Any] = []
        sms = driver.cuDeviceGetAttribute(driver.CUdevice_attribute.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, gpu)
        self.properties = self.properties._replace(sms=checked(sms))
        self._context = checked(driver.cuDevicePrimaryCtxRetain(gpu))
        with self:
            self.stream = checked(driver.cuStreamCreate(driver.CUstream_flags.CU_STREAM_NON_BLOCKING))
            self.base = self._allocate(1)
            pinned = checked(driver.cuMemHostAlloc(MAPPED_BYTES, driver.CU_MEMHOSTALLOC_DEVICEMAP))
            self.mapped = np.ctypeslib.as_array((ctypes.c_uint8 * MAPPED_BYTES).from_address(pinned))
            self.mapped_address = int(checked(driver.cuMemHostGetDevicePointer(pinned, 0)))

    def __enter__(self) -> Self:
        if self._is_forked:
            raise ZooError("CUDA does not survive a fork", hint="start processes with the `spawn` method")
        checked(driver.cuCtxPushCurrent(self._context))
        self._lock.acquire()
        return self

    def __exit__(self, *error: object) -> None:
        """After an error, drains the stream: its kernels would write into the next call's mapped memory."""
        try:
            if error[0]:
                driver.cuStreamSynchronize(self.stream)
        finally:
            self._lock.release()
            driver.cuCtxPopCurrent()

    def upload(self, address: int, values: Array) -> None:
        if values.nbytes:
            self._in_flight.append(values)
            checked(driver.cuMemcpyHtoDAsync(address, values.ctypes.data, values.nbytes, self.stream))

    def download(self, values: Array, address: int) -> None:
        if values.nbytes:
            checked(driver.cuMemcpyDtoHAsync(values.ctypes.data, address, values.nbytes, self.stream))
        self.wait()

    def copy(self, target: int, source: int, size: int) -> None:
        if size:
            checked(driver.cuMemcpyDtoDAsync(target, source, size, self.stream))

    def clear(self, address: int, size: int) -> None:
        if size:
            checked(driver.cuMemsetD8Async(address, 0, size, self.stream))

    def wait(self) -> None:
        checked(driver.cuStreamSynchronize(self.stream))
        self._in_flight.clear()

    def wait_for(self, stream: int) -> None:
        """Waits for another library's stream."""
        checked(driver.cuStreamSynchronize(stream))

    def free_bytes(self) -> int:
        status, free, _ = driver.cuMemGetInfo()
        return int(checked((status, free)))

    def launcher(self, kernel: CudaKernel, blocks: int, parameters: int) -> Work:
        shape = blocks, 1, 1, kernel.threads, 1, 1
        launch = partial(driver.cuLaunchKernel, self.function(kernel), *shape, 0, self.stream, parameters, 0)
        return lambda: checked(launch())

    def capture(self, work: Work) -> Work:
        while self._unused_graphs:  # the driver lets one that is still running finish
            checked(driver.cuGraphExecDestroy(self._unused_graphs.pop()))
        try:
            checked(driver.cuStreamBeginCapture(self.stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
            work()
        finally:
            ended = driver.cuStreamEndCapture(self.stream)
        graph = checked(ended)
        made = driver.cuGraphInstantiate(graph, 0)
        checked(driver.cuGraphDestroy(graph))
        ready = checked(made)

        def replay() -> None:
            checked(driver.cuGraphLaunch(ready, self.stream))

        weakref.finalize(replay, self._unused_graphs.append, ready)
        return replay

    def _wait_for_all_streams(self) -> None:
        checked(driver.cuCtxSynchronize())

    def _allocate(self, size: int) -> int:
        return int(checked(driver.cuMemAlloc(size)))

    def _free(self, address: int) -> None:
        checked(driver.cuMemFree(address))

    def _load(self, kernel: CudaKernel) -> Any:
        ptx = ptx_of(kernel, self._capability)
        module = checked(driver.cuModuleLoadData(ptx.encode() + b"\0"))
        return checked(driver.cuModuleGetFunction(module, ENTRY.encode()))
