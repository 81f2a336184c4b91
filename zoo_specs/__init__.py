"""The shipped specs, installed as `nndsl.zoo_specs`."""
