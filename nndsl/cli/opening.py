"""From the arguments to a spec."""

from __future__ import annotations

from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from nndsl.api import load
from nndsl.errors import ZooError, listing, unknown
from nndsl.graph.ir import Graph
from nndsl.graph.spec import Spec

if TYPE_CHECKING:
    from nndsl.runtime.model_file import Saved

MODEL_SUFFIX, ONNX_SUFFIX = ".safetensors", ".onnx"


def is_model(name: str | Path) -> bool:
    return Path(name).suffix.lower() in (MODEL_SUFFIX, ONNX_SUFFIX)


def is_onnx(name: str) -> bool:
    return Path(name).suffix.lower() == ONNX_SUFFIX


def read_onnx(name: str, options: Namespace) -> Saved:
    """It uses up the `--shape` options, which here name the file's inputs."""
    from nndsl.onnx.importing import imported

    shapes, options.shape = dict(getattr(options, "shape", ())), []
    return imported(name, shapes, getattr(options, "pixels", None))


def read_saved(name: str, options: Namespace) -> Saved:
    from nndsl.runtime.model_file import read_model

    return read_onnx(name, options) if is_onnx(name) else read_model(name)


def open_spec(name: str, options: Namespace) -> Spec:
    """That of a file, a shipped name or a model."""
    if not is_model(name):
        return load(name, dict(options.params), options.network).spec
    refuse_spec_options(name, {"-D": options.params, "--network": options.network})
    return read_saved(name, options).spec


def refuse_spec_options(model: str, given: dict[str, object]) -> None:
    if flags := [flag for flag, value in given.items() if value]:
        raise ZooError(f"{model} is a trained model, so {listing(flags)} cannot change it")


def with_shapes(spec: Spec, shapes: Iterable[tuple[str, list[int]]]) -> Spec:
    """Fills in the `--shape` options."""
    given, open_layers = dict(shapes), waiting_layers(spec.graph)
    for name in given.keys() - open_layers:
        raise unknown("layer with an open size,", name, open_layers, if_none="this network has all its sizes")
    return spec.with_shapes(given) if given else spec


def waiting_layers(graph: Graph) -> list[str]:
    """The inputs and outputs whose sizes only data can give."""
    inputs = [layer.name for layer in graph.inputs if layer.shape is None or None in layer.shape]
    return inputs + [
        output.name
        for output in graph.outputs
        if output.shape is None
        and not output.target
        and not (inputs and any(c.style.gives_shape for c in graph.arriving(output.name)))
    ]


def check_sized(waiting: list[str]) -> None:
    if waiting:
        flags = " ".join(f"--shape {name}=SIZE" for name in waiting)
        raise ZooError(f"the size of {listing(waiting)} comes from data", hint=f"give `{flags}`, or a trained model")


def files_of(name: str, spec: Spec) -> list[Path]:
    return [Path(name), *(Path(source.name) for source in spec.bundle.sources if not is_model(name))]
