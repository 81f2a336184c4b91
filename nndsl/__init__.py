"""Write a neural network as a few lines of text; draw it, and compile it to vector kernels."""

from nndsl.api import Network, load, load_model, parse
from nndsl.errors import ZooError

__all__ = ["Network", "ZooError", "load", "load_model", "parse"]
