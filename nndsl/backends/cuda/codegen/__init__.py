"""What kernels are written with: their Python source, its translation to LLVM, and PTX."""
