"""What kernels are written with: the LLVM emitter, vector mathematics, and the records of their arguments."""
