"""The back end for NVIDIA GPUs.

`kernels/` fuses a plan's stages into launches and writes their IR with `codegen/`. `executable.py` does that for each
class of sizes, `jobs.py` binds the launches to the addresses of one call, and `driver/` runs them.
"""
