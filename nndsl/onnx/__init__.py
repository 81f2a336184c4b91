"""ONNX files in and out. Importing anything here first checks that the `onnx` extra is installed."""

from importlib.util import find_spec

from nndsl.errors import ZooError

if find_spec("onnx") is None:
    raise ZooError(
        "ONNX files need the `onnx` package, which is not installed",
        hint='install nndsl with its `onnx` extra, as in `pip install ".[onnx]"`',
    )
