"""What kernels are written with: a small IR, tensor addressing, and the way from there through LLVM to PTX."""
