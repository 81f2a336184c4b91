"""A module for each command of `arguments.py`, with its `execute(options)`. Only the one that runs is imported."""
