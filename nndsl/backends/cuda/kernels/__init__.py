"""Plan to launches: chooses tiles, packs stages into kernels, and writes their source."""
