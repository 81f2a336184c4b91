"""`nndsl zoo`: lists the shipped specs, or prints one."""

import re
from argparse import Namespace
from pathlib import Path

from nndsl.api import shipped_specs
from nndsl.cli.terminal import show, show_table
from nndsl.errors import unknown
from nndsl.files import read_text
from nndsl.graph.library import read_source
from nndsl.syntax import tree
from nndsl.syntax.parser import parse_file

PAPER = re.compile(r"^# (.+? \(\d{4}\))", re.MULTILINE)


def execute(options: Namespace) -> None:
    specs = shipped_specs()
    if options.name is None:
        show_table([["name", "title", "rule", "paper"], *map(_row, specs.values())], [False] * 4)
    elif path := specs.get(options.name.removesuffix(".zoo")):
        show(read_text(path).rstrip("\n"))
    else:
        raise unknown("shipped spec", options.name, specs)


def _row(path: Path) -> list[str]:
    """From the syntax tree, which is quicker to come by than the graph."""
    source = read_source(path)
    *_, network = (node for node in parse_file(source).declarations if isinstance(node, tree.Network))
    rules = [line.rule.name.text for line in network.statements if isinstance(line, tree.Train)] or ["backprop"]
    paper = PAPER.search(source.text)
    return [path.stem, network.title or network.name.text, ", ".join(rules), paper[1] if paper else ""]
