"""Kernels for NVIDIA GPUs: Python source, generated from a plan and compiled by Numba."""
