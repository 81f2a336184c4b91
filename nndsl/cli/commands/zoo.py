"""`nndsl zoo`: lists the shipped specs, or prints one."""

import re
from argparse import Namespace
from pathlib import Path
from typing import Any

from nndsl.api import shipped_specs
from nndsl.cli.terminal import show, show_json, show_table
from nndsl.errors import unknown
from nndsl.graph.modules import read_source
from nndsl.syntax import tree
from nndsl.syntax.parser import parse_file

PAPER = re.compile(r"^# (.+? \(\d{4}\))", re.MULTILINE)


def execute(options: Namespace) -> None:
    specs = shipped_specs()
    if options.name is None and options.json:
        show_json(list(map(_entry, specs.values())))
    elif options.name is None:
        entries = map(_entry, specs.values())
        rows = [[e["name"], e["title"], ", ".join(e["rules"]) or "none", e["paper"]] for e in entries]
        show_table([["name", "title", "rule", "paper"], *rows], [False] * 4)
    elif not (path := specs.get(options.name.removesuffix(".zoo"))):
        raise unknown("shipped spec", options.name, specs)
    elif options.json:
        show_json(_entry(path))
    else:
        show(_entry(path)["text"].rstrip("\n"))


def _entry(path: Path) -> dict[str, Any]:
    """Describes a spec from its syntax tree, which is quicker to build than its graph."""
    source = read_source(path)
    *_, network = (node for node in parse_file(source).declarations if isinstance(node, tree.Network))
    rules = [line.rule.name.text for line in network.statements if isinstance(line, tree.Train)]
    paper = PAPER.search(source.text)
    title = network.title or network.name.text
    return {"name": path.stem, "title": title, "rules": rules, "paper": paper[1] if paper else "", "text": source.text}
