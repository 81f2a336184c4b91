"""Layered layout, with labels and nested frames. It knows sizes, and nothing of networks."""
