"""From an estimator's `spec` to a `Model`. A search fits one many times, so it is parsed and compiled only once."""

import os
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from nndsl.api import Network, load, parse
from nndsl.errors import ZooError
from nndsl.graph.modules import read_source
from nndsl.graph.spec import Spec, as_text
from nndsl.lower.variables import WeightLayout
from nndsl.model import Model
from nndsl.runtime.engine import memoized

MOST_WEIGHTS = 2**19  # larger networks take longer to train than to compile, and their programs hold large tables
MOST_LAYOUTS = 8  # a search fits all folds of one network in a row, and each layout holds its programs and tables
_opened: dict[Hashable, Spec] = {}
_layouts: dict[Hashable, tuple[Spec, WeightLayout]] = {}


def open_spec(given: object, params: object, network: str | None) -> Spec:
    if not isinstance(params, Mapping | None):
        raise ZooError(f"`params` is a dict of values by name, not {params!r}")
    texts = {name: as_text(name, value) for name, value in (params or {}).items()}
    if isinstance(given, Network):
        spec = given.spec
        changed = partial(replace, spec, params={**spec.params, **texts}, network=network or spec.network)
        return memoized(_opened, (spec.identity, network, *texts.items()), changed)
    if not isinstance(given, str | os.PathLike):
        raise ZooError(f"`spec` is a path, the name of a shipped spec, a text or a `Network`, not {given!r}")
    is_file = os.path.isfile(given)  # noqa: PTH113
    is_text = not is_file and isinstance(given, str) and "{" in given
    key = os.fspath(given), is_text, is_file, network, *texts.items()
    if (cached := _opened.get(key)) and not _is_current(cached, is_text):
        _opened.pop(key, None)
    return memoized(_opened, key, lambda: (parse if is_text else load)(os.fspath(given), texts, network).spec)


def new_model(spec: Spec, target: str, **options: Any) -> Model:
    """With weights of its own, but the layout, and so the compiled programs, of the last model of an equal spec."""
    spec, layout = _layouts.pop(spec.identity, (spec, None))
    model = Model(spec, target, layout=layout, **options)
    if spec.graph.weight_count <= MOST_WEIGHTS:
        memoized(_layouts, spec.identity, lambda: (spec, model.weights.layout), MOST_LAYOUTS)
    return model


def _is_current(spec: Spec, is_text: bool) -> bool:
    try:
        return all(read_source(Path(source.name)) == source for source in spec.bundle.sources[is_text:])
    except ZooError:
        return False
