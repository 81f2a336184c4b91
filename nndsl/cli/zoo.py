"""`nndsl zoo`: lists the shipped specs, or prints one."""

import re
from argparse import Namespace
from dataclasses import asdict, dataclass
from pathlib import Path

from nndsl.api import shipped_specs
from nndsl.cli.terminal import show, show_json, show_table
from nndsl.errors import unknown
from nndsl.files import read_text
from nndsl.graph.library import read_source
from nndsl.syntax import tree
from nndsl.syntax.parser import parse_file

PAPER = re.compile(r"^# (.+? \(\d{4}\))", re.MULTILINE)


@dataclass(frozen=True)
class Entry:
    name: str
    title: str
    rules: list[str]
    paper: str
    text: str


def execute(options: Namespace) -> None:
    specs = shipped_specs()
    if options.name is None:
        _list([_entry(path) for path in specs.values()], options.json)
    elif not (path := specs.get(options.name.removesuffix(".zoo"))):
        raise unknown("shipped spec", options.name, specs)
    elif options.json:
        show_json(asdict(_entry(path)))
    else:
        show(read_text(path).rstrip("\n"))


def _list(entries: list[Entry], as_json: bool) -> None:
    if as_json:
        show_json([asdict(entry) for entry in entries])
    else:
        rows = [[entry.name, entry.title, ", ".join(entry.rules), entry.paper] for entry in entries]
        show_table([["name", "title", "rule", "paper"], *rows], [False] * 4)


def _entry(path: Path) -> Entry:
    """From the syntax tree, which is quicker to come by than the graph."""
    source = read_source(path)
    *_, network = (node for node in parse_file(source).declarations if isinstance(node, tree.Network))
    rules = [line.rule.name.text for line in network.statements if isinstance(line, tree.Train)] or ["backprop"]
    paper = PAPER.search(source.text)
    return Entry(path.stem, network.title or network.name.text, rules, paper[1] if paper else "", source.text)
