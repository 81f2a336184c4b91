"""Plan to launches: chooses tiles by a cost model, fuses stages into kernels, and writes their IR."""
