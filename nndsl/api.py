"""Where Python programs start: `load`, `parse`, `load_model`, `from_onnx` and `from_pretrained`.

The later stages are imported when first needed, so that checking and drawing stay quick.
"""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING

from nndsl.errors import Source, ZooError, suggestion, unknown
from nndsl.files import ONNX_HINT, PathLike, file_errors
from nndsl.graph.modules import load_bundle, read_source
from nndsl.graph.spec import Spec, as_text, cells_and_synapses, for_view
from nndsl.hub.specs import family_specs
from nndsl.syntax.diagnostics import normal_name

if TYPE_CHECKING:
    import networkx as nx

    from nndsl.model import Model
    from nndsl.training.history import History


class Network:
    """A checked network. It can be drawn as it is, and compiled into a `Model` that runs and learns."""

    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.name = spec.graph.name
        self.title = spec.graph.title

    @property
    def graph(self) -> nx.MultiDiGraph:
        return self.spec.graph.networkx

    def draw(
        self,
        path: PathLike | None = None,
        *,
        view: str = "zoo",
        theme: str = "zoo",
        legend: bool = False,
        cell: str | None = None,
    ) -> str:
        """Returns the picture as SVG, and writes it to `path` if that is given: .svg, .png, .pdf or .dot."""
        from nndsl.draw.picture import draw

        return draw([self.spec.graph], path, view=view, theme=theme, legend=legend, cell=cell)

    def compile(
        self,
        target: str = "cpu",
        *,
        seed: int = 0,
        dtype: str | None = None,
        threads: int | None = None,
        precision: str | None = None,
    ) -> Model:
        """With the `precision` "bfloat16" or "int8", large products outside training round their operands to that."""
        from nndsl.model import Model

        return Model(self.spec, target, seed=seed, dtype=dtype, threads=threads, precision=precision)

    def _repr_svg_(self) -> str:
        return self.draw()

    def __repr__(self) -> str:
        return f"<Network {self.name}: {len(self.spec.graph.layers)} layers>"


def shipped_specs() -> dict[str, Path]:
    folder = Path(str(files("nndsl.zoo_specs")))
    return {path.stem: path for path in sorted(folder.glob("*.zoo"))}


def load(path: PathLike, params: Mapping[str, object] | None = None, network: str | None = None) -> Network:
    """Reads a `.zoo` file, or the shipped spec of that name."""
    return Network(read_spec(path, params, network))


def load_for_view(
    path: PathLike, params: Mapping[str, object] | None, network: str | None, view: str, cell: str | None
) -> Spec:
    """As `load`. The `cell` view also takes a file with no network, or the name of a standard cell or synapse."""
    name = str(path)
    empty = _spec(Source("<text>", ""), None, params, network)
    if view == "cell" and name.isidentifier() and not (os.path.isfile(name) or name in shipped_specs()):  # noqa: PTH113
        cells = cells_and_synapses(empty.module)
        if name not in cells:
            raise unknown("file, shipped spec or standard cell", name, [*cells, *shipped_specs()])
        return Network(for_view(empty, view, name)).spec
    return Network(for_view(read_spec(path, params, network), view, cell)).spec


def read_spec(path: PathLike, params: Mapping[str, object] | None, network: str | None) -> Spec:
    """As `load`, before the network is checked."""
    with file_errors("read", path):
        file = Path(path)
        is_name = not file.is_file() and str(path) == file.stem
    if file.suffix.lower() == ".onnx":
        raise ZooError(f"{path} is not a spec", hint=ONNX_HINT)
    if is_name:
        shipped = shipped_specs() | family_specs()
        if file.stem not in shipped:
            raise ZooError(f"there is no file or shipped spec called {path}", hint=suggestion(file.stem, shipped))
        file = shipped[file.stem]
    return _spec(read_source(file), file, params, network)


def parse(text: str, params: Mapping[str, object] | None = None, network: str | None = None) -> Network:
    """Reads a spec from text. Its imports are relative to the working folder."""
    if not isinstance(text, str):
        raise ZooError(f"`parse` takes the text of a spec, not {type(text).__name__}", hint="for a file, use `load`")
    return Network(_spec(Source("<text>", text.removeprefix("\ufeff")), None, params, network))


def load_model(
    path: PathLike,
    target: str = "cpu",
    *,
    seed: int | None = None,
    dtype: str | None = None,
    threads: int | None = None,
    precision: str | None = None,
) -> Model:
    """Opens a file that `Model.save` wrote. A `seed` replaces the saved one, for all that is drawn from now on."""
    from nndsl.model import Model
    from nndsl.runtime.model_file import read_model

    return Model.of(read_model(path), target, seed, dtype, threads, precision)


def from_onnx(
    path: PathLike,
    target: str = "cpu",
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    pixels: str | tuple[object, object] | None = None,
    seed: int = 0,
    dtype: str | None = None,
    threads: int | None = None,
    precision: str | None = None,
) -> Model:
    """A model that takes and gives arrays as the ONNX file does. `shapes` fixes the last sizes of its inputs.

    `pixels` is how integer images are scaled for it: "imagenet", "unit", "signed", "raw" or `(mean, std)`.
    """
    from nndsl.model import Model
    from nndsl.onnx.importing import imported

    return Model.of(imported(path, shapes or {}, pixels), target, seed, dtype, threads, precision)


def from_pretrained(
    name: PathLike,
    target: str = "cpu",
    *,
    revision: str | None = None,
    seed: int = 0,
    dtype: str | None = None,
    threads: int | None = None,
    precision: str | None = None,
) -> Model:
    """A model of the Hugging Face hub, at a branch, tag or commit `revision`; or one in a folder of that layout."""
    from nndsl.hub.importing import pretrained
    from nndsl.model import Model

    return Model.of(pretrained(name, revision), target, seed, dtype, threads, precision)


def fine_tune(
    pretrained: Model | PathLike, x: object, y: object = None, *, tune: int | str = "head", **options: object
) -> tuple[Model, History]:
    """A new model, with a new head for these targets, and its history. `pretrained` is a model, or its name on the hub.

    `x` is a folder of photos; a table or a DataFrame, with `y` the name of a column; or what a call of the model takes.
    `tune` is "head", the number of blocks before it to train too, or "all". The other keywords are those of `fit`.
    """
    from nndsl.model import Model
    from nndsl.tuning import sources

    source = pretrained if isinstance(pretrained, Model) else from_pretrained(pretrained)
    return sources.fine_tune(source, x, y, tune, options)


def plot(
    values: Mapping[str, object],
    path: PathLike | None = None,
    *,
    title: str = "",
    dt: str | None = None,
    units: object = None,
    skip: int = 0,
    theme: str = "zoo",
) -> str:
    """Draws the first row of each (batch, time, ...) array over time: spikes as a raster, and other values as traces.

    Returns the picture as SVG, and writes it to `path`. `dt` is the length of a step, such as "0.1ms". `units` are flat
    indexes, or a text such as "0:50", or a dict of those by name. The first `skip` steps are left out.
    """
    from nndsl.data import recording

    return recording.plot(values, path, title, dt, units, skip, theme)


def _spec(source: Source, path: Path | None, params: Mapping[str, object] | None, network: str | None) -> Spec:
    if not isinstance(params, Mapping | None):
        raise ZooError(f"`params` is a dict of values by name, not {params!r}")
    bundle, module = load_bundle(source, path)
    given = {normal_name(str(name)): as_text(name, value) for name, value in (params or {}).items()}
    return Spec(bundle, module, network and normal_name(str(network)), given)
