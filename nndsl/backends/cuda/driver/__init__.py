"""The device: NVIDIA's driver or Numba's simulator, device memory, cuBLAS and DLPack."""
