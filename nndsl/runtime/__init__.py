"""Kernels to results: models, streams, training and model files."""
