"""`nndsl draw`: a picture of one or more networks."""

from argparse import Namespace
from collections.abc import Mapping
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any

from nndsl.api import load_for_view
from nndsl.cli.destination import check_destination
from nndsl.cli.opening import files_of, is_model, is_onnx, read_saved, refuse_spec_options, with_shapes
from nndsl.cli.terminal import say
from nndsl.cli.watch import watch
from nndsl.draw.picture import checked_format, draw
from nndsl.errors import ZooError
from nndsl.graph.spec import Spec
from nndsl.plugins.dependencies import dependencies


def execute(options: Namespace) -> None:
    if options.watch:
        checked_format(options.output, options.view, options.theme, options.cell)
        watch(lambda: _draw(options), lambda: [file for name in options.specs for file in _watched(name)])
    else:
        _draw(options)


def _watched(name: str) -> list[Path]:
    return [Path(name)] if is_model(name) else dependencies(Path(name))


def _draw(options: Namespace) -> None:
    specs, weights = zip(*(_open(name, options) for name in options.specs), strict=True)
    taken = {key for name, spec in zip(options.specs, specs, strict=True) if not is_model(name) for key in spec.params}
    if spare := [key for key, _ in options.params if key not in taken]:
        raise ZooError(f"none of these specs has a parameter `{spare[0]}`")
    files = [file for name, spec in zip(options.specs, specs, strict=True) for file in files_of(name, spec)]
    check_destination(options.output, files)
    look = {"view": options.view, "theme": options.theme, "legend": options.legend, "cell": options.cell}
    draw([spec.graph for spec in specs], options.output, weights=weights, **look)
    say(f"wrote {options.output}")


def _open(name: str, options: Namespace) -> tuple[Spec, Mapping[str, Any] | None]:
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
