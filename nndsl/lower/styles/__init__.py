"""The connection styles as tensor programs. Importing a module registers its styles."""

from nndsl.lower.styles import attention, convolution, dense, distance, resampling, unitwise

__all__ = ["attention", "convolution", "dense", "distance", "resampling", "unitwise"]
