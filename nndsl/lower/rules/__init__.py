"""The learning rules: what each asks of a network, and its step or its summary as a tensor program."""
