"""Other libraries' arrays on the GPU, and ours for them, by DLPack or the CUDA array interface."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from cuda.core.utils import StridedMemoryView

from nndsl.backends.cuda.device import Buffer
from nndsl.backends.cuda.gpu import Gpu
from nndsl.errors import ZooError
from nndsl.tensor.program import Array

DLPACK_CUDA, NO_STREAM = 2, -1


@dataclass(eq=False)
class DeviceArray:
    """A finished result on the GPU. `torch.from_dlpack` and `cupy.asarray` take it with no copy."""

    gpu: Gpu
    buffer: Buffer
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        self.buffer.is_lent = True
        return {"version": 3, "shape": self.shape, "typestr": self.dtype.str, "data": (self.buffer.address, False)}

    def __dlpack__(self, *, stream: object = None, **options: Any) -> Any:
        """No stream has anything to wait for."""
        with self.gpu:
            return StridedMemoryView.from_cuda_array_interface(self, NO_STREAM).__dlpack__(**options)

    def __dlpack_device__(self) -> tuple[int, int]:
        return DLPACK_CUDA, 0

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("an array on the GPU reaches NumPy only by a copy")
        values = np.empty(self.shape, self.dtype)
        with self.gpu:
            self.gpu.download(values, self.buffer.address)
        return np.asarray(values, dtype)

    def __repr__(self) -> str:
        return f"<DeviceArray {self.shape} of {self.dtype}>"


def borrowed(gpu: Gpu, array: object, layer: str) -> Any:
    """A view with `ptr` and `shape`, which keeps the array alive. Our stream waits for the one that is filling it."""
    try:
        view = StridedMemoryView.from_any_interface(array, int(gpu.stream))
        view.dtype  # noqa: B018 - it is worked out on demand, and NumPy may have no such type
    except (BufferError, RuntimeError, TypeError) as error:
        raise ZooError(f"the data for `{layer}` cannot be read on the GPU: {error}") from None
    return view


def check_usable(view: Any, dtype: np.dtype[Any], layer: str) -> None:
    what = f"the data for `{layer}`"
    if view.device_id != 0:
        raise ZooError(f"{what} is not on the first GPU, where the model is", hint="see CUDA_VISIBLE_DEVICES")
    if view.dtype != dtype:
        raise ZooError(f"{what} is on the GPU, so it must be {dtype} already, not {view.dtype}")
    packed = np.cumprod([1, *view.shape[:0:-1]])[::-1]
    if any(
        size > 1 and step != wanted for size, step, wanted in zip(view.shape, view.strides or (), packed, strict=False)
    ):
        raise ZooError(f"{what} is on the GPU, so it must be contiguous and in C order already")
