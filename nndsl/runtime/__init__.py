"""Kernels to results: weights, calls, streams, settling and model files."""
