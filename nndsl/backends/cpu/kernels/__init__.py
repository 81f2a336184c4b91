"""The kernels, as functions that emit LLVM instructions. `catalog.py` lists them."""
