"""Fine-tuning: puts a new head on a trained network, trains that, and then perhaps the blocks before it.

`pipeline.py` has the steps. `backbone.py` cuts the old head off the spec, `probe.py` trains the new one on features
that are computed once, and `sources.py` takes the data that Python gives.
"""
