"""Programs for the environment of the peers, which has no nndsl: Brian2 needs an older NumPy."""
