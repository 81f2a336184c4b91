"""Plan to vector kernels, through Numba."""
