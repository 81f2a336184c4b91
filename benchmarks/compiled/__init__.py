"""Compiled libraries beside their specialists: `python -m benchmarks.compiled.audio` and `.web`."""
