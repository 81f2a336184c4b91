"""ONNX files in and out. Importing anything here first checks that the `onnx` extra is installed."""

from nndsl.errors import extra

with extra("onnx"):
    import onnx.helper  # noqa: F401  (a folder named `onnx` would pass for the package itself)
