"""Write a neural network as a few lines of text; draw it, and compile it to vector kernels."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nndsl.api import Network, fine_tune, from_onnx, from_pretrained, load, load_model, parse, plot
    from nndsl.errors import NotConverged, ZooError
    from nndsl.model import Model
    from nndsl.training.history import Epoch, History

__all__ = [
    "Epoch",
    "History",
    "Model",
    "Network",
    "NotConverged",
    "ZooError",
    "fine_tune",
    "from_onnx",
    "from_pretrained",
    "load",
    "load_model",
    "parse",
    "plot",
]


def __getattr__(name: str) -> Any:
    """Imports on first use, so that each command pays only for the stages that it needs."""
    if name not in __all__:
        raise AttributeError(f"module 'nndsl' has no attribute {name!r}")
    homes = {"Model": "model", "History": "training.history", "Epoch": "training.history"}
    homes |= {"ZooError": "errors", "NotConverged": "errors"}
    return getattr(import_module(f"nndsl.{homes.get(name, 'api')}"), name)


def load_ipython_extension(shell: Any) -> None:
    """What `%load_ext nndsl` calls."""
    shell.register_magics(import_module("nndsl.plugins.notebook").ZooMagics)


def setup(app: Any) -> dict[str, bool]:
    """What Sphinx calls if `extensions` names the package in place of `nndsl.sphinx`."""
    app.setup_extension("nndsl.sphinx")
    return {"parallel_read_safe": True, "parallel_write_safe": True}


def __dir__() -> list[str]:
    return __all__
