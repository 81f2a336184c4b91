"""Spiking networks and online learning, beside Brian2 and ReservoirPy."""
