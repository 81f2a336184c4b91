"""`--edge-list [KEY=]FILE`: gives a spec's `random` arrows the pairs that tables list."""

import os
from argparse import Namespace
from pathlib import Path

from nndsl.cli.terminal import note
from nndsl.data.edge_lists import EdgeList, sparse_weight
from nndsl.data.readers.sources import rereadable
from nndsl.data.readers.tables import read_table
from nndsl.errors import ZooError
from nndsl.graph.ir import Graph
from nndsl.runtime.state import ModelState


def edge_list_files(graph: Graph, options: Namespace) -> dict[str, Path]:
    """By the key of the weight. A file whose own name holds a `=` needs no key either."""
    files: dict[str, Path] = {}
    for text in options.edge_list:
        key, _, name = text.partition("=") if "=" in text and not os.path.lexists(text) else (None, "", text)
        if (key := sparse_weight(graph, key).key) in files:
            raise ZooError(f"`--edge-list` is given twice for `{key}`", hint="join the two tables")
        files[key] = Path(name)
    return files


def load_edge_lists(model: ModelState, files: dict[str, Path], base: int | None) -> None:
    graph = model.spec.graph
    for key, path in files.items():
        table = read_table(rereadable(path), note)
        model.start_from(EdgeList(table, graph, graph.weights[key], note, base).values(model.seed))
