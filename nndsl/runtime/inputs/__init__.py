"""Checks a caller's arrays, and converts them to what the kernels take."""
