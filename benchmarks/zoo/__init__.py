"""Trains every shipped architecture and measures it against its target: `python -m benchmarks.zoo`."""
