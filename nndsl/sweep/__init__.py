"""Trains a spec with each combination of some values of its parameters, here or on a Dask cluster."""
