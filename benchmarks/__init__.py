"""Times nndsl beside its peers: `python -m benchmarks`."""
