"""Other libraries' arrays on the GPU, and ours for them, by DLPack or the CUDA array interface."""

import ctypes
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache
from typing import Any, cast

import numpy as np
from cuda.core.utils import StridedMemoryView
from typing_extensions import CapsuleType

from nndsl.backends.cuda.driver.device import Buffer
from nndsl.backends.cuda.driver.gpu import Gpu
from nndsl.errors import ZooError
from nndsl.tensor.program import Array

DLPACK_CUDA = 2  # kDLCUDA in dlpack.h
NO_STREAM = -1  # asks the producer not to synchronize


@dataclass(eq=False)
class DeviceArray:
    """A finished result on the GPU. `torch.from_dlpack` and `cupy.asarray` take it with no copy."""

    gpu: Gpu
    buffer: Buffer
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        self.buffer.is_exported = True
        return {"version": 3, "shape": self.shape, "typestr": self.dtype.str, "data": (self.buffer.address, False)}

    def __dlpack__(self, *, stream: object = None, **options: Any) -> Any:
        """The result is finished, so the consumer's stream has nothing to wait for."""
        with self.gpu:
            return StridedMemoryView.from_cuda_array_interface(self, NO_STREAM).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, 0

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an array on the GPU reaches NumPy only by a copy")
        with self.gpu:
            return np.asarray(self.gpu.fetched(self.buffer.address, self.shape, self.dtype), dtype)

    def __repr__(self) -> str:
        return f"<DeviceArray {self.shape} of {self.dtype}>"


class _ExchangeApi(ctypes.Structure):
    """`DLPackExchangeAPI` of `dlpack.h`, in major version 1."""

    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("other_pointers", ctypes.c_void_p * 5),
        ("current_work_stream", ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int, ctypes.c_int32, ctypes.c_void_p)),
    )


@cache
def _stream_finder(kind: Hashable) -> Callable[[], int] | None:
    """Gives the stream on which an array's library is working, if that has DLPack's C exchange API."""
    capsule = getattr(kind, "__dlpack_c_exchange_api__", None)
    if not isinstance(capsule, CapsuleType):
        return None
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(_ExchangeApi), ctypes.py_object, ctypes.c_char_p)
    api = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dlpack_exchange_api").contents
    ask = api.current_work_stream
    stream = ctypes.c_size_t()
    address = ctypes.addressof(stream)

    def current() -> int:
        ask(DLPACK_CUDA, 0, address)
        return stream.value

    return current if api.version[0] == 1 else None


def borrowed(gpu: Gpu, array: object, layer: str) -> Any:
    """A view with `ptr` and `shape`, which keeps the array alive. Our kernels start after whatever is filling it.

    The usual way to order two streams is an event, which delays a small call more than a wait on the host does.
    """
    current_stream = _stream_finder(cast(Hashable, type(array)))
    try:
        view = StridedMemoryView.from_any_interface(array, NO_STREAM if current_stream else int(gpu.stream))
        view.dtype  # noqa: B018 - it is worked out on demand, and NumPy may have no such type
    except (BufferError, RuntimeError, TypeError) as error:
        raise ZooError(f"the data for `{layer}` cannot be read on the GPU: {error}") from None
    if current_stream:
        gpu.wait_for(current_stream())
    return view


def check_usable(view: Any, dtype: np.dtype[Any], layer: str) -> None:
    what = f"the data for `{layer}`"
    if view.device_id != 0:
        raise ZooError(f"{what} is not on the first GPU, where the model is", hint="see CUDA_VISIBLE_DEVICES")
    if view.dtype != dtype:
        raise ZooError(f"{what} is on the GPU, so it must be {dtype} already, not {view.dtype}")
    packed = np.cumprod([1, *view.shape[:0:-1]])[::-1]
    axes = zip(view.shape, view.strides or (), packed, strict=False)
    if any(size > 1 and stride != wanted for size, stride, wanted in axes):
        raise ZooError(f"{what} is on the GPU, so it must be contiguous and in C order already")
