"""Resolves a command's arguments: SPEC to a spec or a model, and `-o` to a file that is safe to write."""

from __future__ import annotations

import os
import re
from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from nndsl.api import load, load_for_view
from nndsl.cli.terminal import note
from nndsl.errors import ZooError, listing, unknown
from nndsl.files import check_writable, file_errors
from nndsl.graph.ir import Graph
from nndsl.graph.learning import rules_of
from nndsl.graph.rules import RULES
from nndsl.graph.spec import Spec

if TYPE_CHECKING:
    from nndsl.model import Model
    from nndsl.runtime.model_file import SavedModel

MODEL_SUFFIX = ".safetensors"
RULE_OPTIONS = ("epochs", "batch", "optimizer", "schedule", "warmup", "augment", "steps")


def is_model(name: str) -> bool:
    return is_onnx(name) or Path(name).suffix.lower() == MODEL_SUFFIX or is_from_hub(name)


def is_from_hub(name: str) -> bool:
    """A folder in the hub's layout, or `owner/name` where that cannot be meant as a file."""
    is_name = re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not os.path.lexists(name.partition("/")[0])
    has_suffix = Path(name).suffix.lower() in (".zoo", ".onnx", MODEL_SUFFIX)
    return os.path.isfile(Path(name, "config.json")) or bool(is_name and not has_suffix)  # noqa: PTH113


def is_onnx(name: str | Path) -> bool:
    return Path(name).suffix.lower() == ".onnx"


def read_onnx(name: str, options: Namespace) -> SavedModel:
    """Imports an ONNX file. This uses up the `--shape` options, which here name the file's inputs."""
    from nndsl.onnx.importing import imported

    shapes = dict(getattr(options, "shape", ()))
    options.shape = []
    return imported(name, shapes, getattr(options, "pixels", None))


def read_saved(name: str, options: Namespace) -> SavedModel:
    from nndsl.runtime.model_file import read_model

    if is_from_hub(name):
        from nndsl.hub.importing import pretrained

        return pretrained(name)
    return read_onnx(name, options) if is_onnx(name) else read_model(name)


def open_spec(name: str, options: Namespace) -> Spec:
    """The spec of a file, a shipped name or a model."""
    if not is_model(name):
        return load(name, dict(options.params), options.network).spec
    refuse_spec_options(name, {"-D": options.params, "--network": options.network})
    return read_saved(name, options).spec


def open_for_view(name: str, options: Namespace) -> tuple[Spec, Mapping[str, Any] | None]:
    """A spec, and its weights if it is a model. Among several specs, each takes the `-D` options that it knows."""
    if is_model(name):
        if all(map(is_model, options.specs)):
            refuse_spec_options(name, {"-D": options.params, "--network": options.network})
        if options.shape and not is_onnx(name):
            refuse_spec_options(name, {"--shape": options.shape})
        saved = read_saved(name, copy(options))  # which uses up `--shape`, and `--watch` comes here again
        return saved.spec, saved.weights
    try:
        spec = load_for_view(name, dict(options.params), options.network, options.view, options.cell)
    except ZooError:
        if len(options.specs) == 1:
            raise
        plain = load_for_view(name, None, options.network, options.view, options.cell)
        spec = replace(plain, params={key: value for key, value in options.params if key in plain.parameters})
    return with_shapes(spec, options.shape), None


def open_model(options: Namespace, target: str, threads: int | None, spec_only: Mapping[str, object]) -> Model:
    """A saved model, or a new one of a spec. `spec_only` holds, by flag, the options that a saved model refuses."""
    from nndsl.model import Model

    precision = options.precision if options.command == "run" else None  # a library gets its own
    if not is_model(options.spec):
        spec = with_shapes(open_spec(options.spec, options), getattr(options, "shape", ()))
        lists = _edge_lists(spec.graph, options)
        is_unset = bool(_awaiting_training(spec.graph) - lists.keys())
        if is_unset and options.command != "train" and not (options.weights or options.untrained):
            hint = "run the model that `nndsl train` writes, give `--weights FILE`, or say `--untrained`"
            raise ZooError(f"`{spec.graph.name}` has not been trained, so its outputs would mean nothing", hint=hint)
        model = Model(spec, target, seed=options.seed or 0, threads=threads, precision=precision)
        if lists:
            from nndsl.cli.edge_lists import load_edge_lists

            load_edge_lists(model, lists, options.base)
        return model
    flags = {"-D": options.params, "--network": options.network, "--edge-list": options.edge_list}
    refuse_spec_options(options.spec, {**flags, **spec_only})
    return Model.of(read_saved(options.spec, options), target, options.seed, None, threads, precision)


def _awaiting_training(graph: Graph) -> set[str]:
    """The weights that `nndsl train` could change. With no input and no rule of its own, a spec is a simulation."""
    if not (graph.inputs or graph.train_lines or any(rule.in_order for rule in rules_of(graph).values())):
        return set()
    return {key for key, weight in graph.weights.items() if not weight.fixed or weight.kind == "running"}


def _edge_lists(graph: Graph, options: Namespace) -> dict[str, Path]:
    """The files of `--edge-list`, which no output may replace."""
    if not options.edge_list:
        return {}
    from nndsl.cli.edge_lists import edge_list_files

    files = edge_list_files(graph, options)
    if options.output:
        check_destination(options.output, list(files.values()))
    return files


def open_trained(options: Namespace, target: str, threads: int | None) -> Model:
    """A saved model, or a spec with `--weights` or `--untrained`."""
    shapes = options.shape and not is_onnx(options.spec)
    spec_only = {"--shape": shapes, "--weights": options.weights, "--untrained": options.untrained}
    return open_model(options, target, threads, spec_only)


def open_for_export(options: Namespace) -> Model:
    """A trained model that has all its weights, for a command that writes it to `-o` and does not run it."""
    model = open_trained(options, "reference", threads=None)
    check_destination(options.output, [*files_of(options.spec, model.spec), options.weights])
    graph = model.spec.graph
    check_sized([name for name in waiting_layers(graph) if graph.layers[name].shape is None])
    load_weights(model, options)
    return model


def load_weights(model: Model, options: Namespace) -> None:
    """Applies `--weights`, if that is given."""
    from nndsl.runtime.model_file import read_model

    if path := options.weights:
        model.load_weights(path)
        with suppress(ZooError):  # plain weights, with no model around them
            if read_model(path).preparation.scaling:
                command = f"nndsl {options.command} {path}"
                note(f"`--weights` takes values as they are; to scale them as in training, use `{command}`")


def fit_options(graph: Graph, options: Namespace) -> dict[str, Any]:
    """The keywords for `run_trial` that the options of `train` stand for."""
    rules = sorted(rules_of(graph))
    keywords = {name: value for name in ("patience", "class_weight") if (value := getattr(options, name))}
    for name in RULE_OPTIONS:
        if (value := getattr(options, name)) and any(name in RULES[rule].options for rule in rules):
            keywords[name] = value
        elif value:
            note(f"`--{name}` changes nothing here: it is no option of {listing(rules)}")
    return keywords


def settle_options(options: Namespace) -> dict[str, Any]:
    """The options that replace those of the spec's `settle` line."""
    given = {"steps": options.sweeps, "temperature": options.temperature}
    return {name: value for name, value in given.items() if value is not None}


def refuse_spec_options(model: str, given: dict[str, object]) -> None:
    if flags := [flag for flag, value in given.items() if value]:
        raise ZooError(f"{model} is a trained model, so {listing(flags)} cannot change it")


def with_shapes(spec: Spec, shapes: Iterable[tuple[str, list[int]]]) -> Spec:
    """Fills in the `--shape` options."""
    given = dict(shapes)
    open_layers = waiting_layers(spec.graph)
    for name in given.keys() - open_layers:
        raise unknown("layer with an open size,", name, open_layers, if_none="this network has all its sizes")
    return spec.with_shapes(given) if given else spec


def waiting_layers(graph: Graph) -> list[str]:
    """The inputs and outputs whose sizes only data can give."""
    inputs = [layer.name for layer in graph.inputs if layer.shape is None or None in layer.shape]
    outputs = [layer.name for layer in graph.outputs if layer.shape is None and not layer.target]
    derived = {c.target for c in graph.connections if inputs and c.style.gives_shape}
    return inputs + [name for name in outputs if name not in derived]


def check_sized(waiting: list[str]) -> None:
    if waiting:
        flags = " ".join(f"--shape {name}=SIZE" for name in waiting)
        raise ZooError(f"the size of {listing(waiting)} comes from data", hint=f"give `{flags}`, or a trained model")


def files_of(name: str, spec: Spec) -> list[Path]:
    """The files that were read for SPEC, which no output may replace."""
    return [Path(name), *(Path(source.name) for source in spec.bundle.sources if not is_model(name))]


def check_destination(path: Path, inputs: Sequence[Path | None], flag: str = "-o") -> None:
    """Refuses, before any work is done, a path that cannot be written or that would replace an input."""
    with file_errors("write", path):
        if path.is_dir():
            raise ZooError(f"cannot write {path}: it is a folder", hint=f"give `{flag}` the name of a file")
        if path.is_file() and any(source and source.exists() and source.samefile(path) for source in inputs):
            raise ZooError(f"cannot write {path}: it is one of the inputs", hint=f"give `{flag}` another name")
        # A file in a folder of inputs is one of them, or would be one the next time.
        for folder in (source for source in inputs if source and source.is_dir()):
            if _is_read_from(folder, path):
                hint = f"give `{flag}` another folder"
                raise ZooError(f"cannot write {path}: it is among the inputs in {folder}", hint=hint)
    check_writable(path)


def _is_read_from(folder: Path, path: Path) -> bool:
    """Whether a reader of the folder would take this file. Links may lead into the folder, or out of it."""
    from nndsl.data.readers.sources import IMAGE_SUFFIXES, PARQUET_SUFFIXES, format_of

    if path.suffix.lower() not in (PARQUET_SUFFIXES if format_of(folder) == "parquet" else IMAGE_SUFFIXES):
        return False
    if any(parent.samefile(folder) for parent in path.resolve().parents if parent.exists()):
        return True
    files = (Path(root, name) for root, _, names in os.walk(folder, followlinks=True) for name in names)
    return path.exists() and any(file.exists() and file.samefile(path) for file in files)
