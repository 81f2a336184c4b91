"""The files whose change calls for a new picture."""

import os
from contextlib import suppress
from pathlib import Path

from nndsl.errors import Source, ZooError
from nndsl.graph.library import MOST_FILES, read_source
from nndsl.syntax import tree
from nndsl.syntax.parser import parse_file


def dependencies(path: Path, source: Source | None = None) -> list[Path]:
    """`path` and all that it imports. Those that are missing or broken count too, as mending them changes the picture.

    `source` is the text to take in place of the file's own, for a spec that is written within a page.
    """
    paths = [path]
    seen = {os.path.realpath(path)}
    for importer in paths:
        given = source if importer is path else None
        if not (given or os.path.isfile(importer)):  # noqa: PTH113 - Path's raises on a name that is too long
            continue
        with suppress(ZooError):
            for statement in parse_file(given or read_source(importer)).declarations:
                if isinstance(statement, tree.Import) and "\0" not in statement.path and len(paths) < MOST_FILES:
                    imported = importer.parent / statement.path
                    if (identity := os.path.realpath(imported)) not in seen:
                        seen.add(identity)
                        paths.append(imported)
    return paths
