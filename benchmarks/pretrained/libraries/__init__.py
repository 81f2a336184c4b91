"""Each library's `setups(row, threads)` yields a `Runner` for every way that it has to do a row at its precision.

It converts the model when it first needs it.
"""
