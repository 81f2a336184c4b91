"""From an estimator's `spec` to a `Spec`. A search fits one many times, so it is parsed only when its text changes."""

import os
from collections.abc import Hashable, Mapping
from dataclasses import replace
from pathlib import Path

from nndsl.api import Network, load, parse
from nndsl.errors import ZooError
from nndsl.graph.library import read_source
from nndsl.graph.spec import Spec, as_text
from nndsl.runtime.engine import cache_bounded

_opened: dict[Hashable, Spec] = {}


def open_spec(given: object, params: object, network: str | None) -> Spec:
    if not isinstance(params, Mapping | None):
        raise ZooError(f"`params` is a dict of values by name, not {params!r}")
    texts = {name: as_text(name, value) for name, value in (params or {}).items()}
    if isinstance(given, Network):
        key: Hashable = given.spec.identity, network, *texts.items()
        if (spec := _opened.get(key)) is None:
            spec = replace(given.spec, params={**given.spec.params, **texts}, network=network or given.spec.network)
            cache_bounded(_opened, key, spec)
        return spec
    if not isinstance(given, str | os.PathLike):
        raise ZooError(f"`spec` is a path, the name of a shipped spec, a text or a `Network`, not {given!r}")
    is_file = os.path.isfile(given)  # noqa: PTH113
    is_text = not is_file and isinstance(given, str) and "{" in given
    key = os.fspath(given), is_text, is_file, network, *texts.items()
    if (spec := _opened.get(key)) is None or not _is_current(spec, is_text):
        spec = (parse(str(given), texts, network) if is_text else load(given, texts, network)).spec
        cache_bounded(_opened, key, spec)
    return spec


def _is_current(spec: Spec, is_text: bool) -> bool:
    try:
        return all(read_source(Path(source.name)) == source for source in spec.bundle.sources[is_text:])
    except ZooError:
        return False
