"""Large products by cuBLAS, in full precision. The declarations follow `cublas_api.h`."""

import ctypes
from ctypes import byref, c_int, c_size_t, c_void_p
from functools import cache
from typing import Any

import numpy as np
from cuda import pathfinder

from nndsl.backends.cuda.driver.gpu import Gpu
from nndsl.errors import ZooError

WORKSPACE_BYTES = 32 * 2**20  # its own, so that it allocates nothing while a graph is being captured


def load_library() -> Any:
    try:
        return ctypes.CDLL(pathfinder.load_nvidia_dynamic_lib("cublas").abs_path)
    except pathfinder.DynamicLibNotFoundError:
        hint = 'install nndsl with its `cublas` extra, as in `pip install ".[cublas]"`'
        raise ZooError("cuBLAS is not installed", hint=hint) from None


@cache
class Cublas:
    """A handle on the GPU's stream, made once for each precision."""

    def __init__(self, gpu: Gpu, dtype: np.dtype[Any]) -> None:
        library = load_library()
        real = np.ctypeslib.as_ctypes_type(dtype)
        self._handle = c_void_p()
        self._gemm = library.cublasSgemm_v2 if dtype == np.float32 else library.cublasDgemm_v2
        self._one = real(1)
        self._zero = real(0)
        with gpu:
            self._workspace = gpu.allocate(WORKSPACE_BYTES)
            _check(library.cublasCreate_v2(byref(self._handle)))
            _check(library.cublasSetStream_v2(self._handle, c_void_p(int(gpu.stream))))  # it resets the workspace
            room = c_void_p(self._workspace.address), c_size_t(WORKSPACE_BYTES)
            _check(library.cublasSetWorkspace_v2(self._handle, *room))

    def __call__(self, transposed: bool, rows: int, columns: int, depth: int, left: int, right: int, out: int) -> None:
        """`out = left @ right`, with `left` perhaps `transposed`. cuBLAS is column-major, so the operands swap."""
        sizes = map(c_int, (0, transposed, columns, rows, depth))
        factors = c_void_p(right), c_int(columns), c_void_p(left), c_int(rows if transposed else depth)
        result = byref(self._zero), c_void_p(out), c_int(columns)
        _check(self._gemm(self._handle, *sizes, byref(self._one), *factors, *result))


def _check(status: int) -> None:
    if status:
        raise ZooError(f"cuBLAS failed with the status {status}", hint="leave `cublas` out of NNDSL_CUDA")
