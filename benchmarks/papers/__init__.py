"""Shipped specs in plain PyTorch, written from their papers, to check and to time nndsl against.

Each is a function of the weights, under nndsl's keys, and of the inputs.
"""
