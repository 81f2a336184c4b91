"""The connection styles as tensor programs. Importing a module registers its styles."""

from nndsl.lower.styles import convolution, dense, resampling, unitwise

__all__ = ["convolution", "dense", "resampling", "unitwise"]
