"""The rules of the source that import-linter does not check."""

import ast
from collections import Counter

import networkx as nx
from processes import ROOT

from nndsl.graph.rules import RULES

MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(path.read_bytes())
    for path in (ROOT / "nndsl").rglob("*.py")
}


def test_no_files_import_each_other_in_a_circle():
    imports = nx.DiGraph()
    for name, module in MODULES.items():
        for node in ast.walk(module):
            if isinstance(node, ast.Import):
                imports.add_edges_from((name, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                inner = (f"{node.module}.{alias.name}" for alias in node.names)
                imports.add_edges_from((name, each if each in MODULES else node.module) for each in inner)
    imports.remove_edge("nndsl.tensor.program", "nndsl.tensor.builder")  # never run: it only annotates `Tensor.builder`
    assert [circle for circle in nx.strongly_connected_components(imports) if len(circle) > 1] == []


def test_a_public_class_name_means_one_thing():
    """The syntax tree's classes are always written as `tree.Layer` and so on."""
    modules = (module for name, module in MODULES.items() if name != "nndsl.syntax.tree")
    names = Counter(node.name for module in modules for node in module.body if isinstance(node, ast.ClassDef))
    assert names["Model"] == 1
    assert [name for name, count in names.items() if count > 1 and not name.startswith("_")] == []


def test_no_code_compares_the_name_of_a_rule():
    """It asks for a trait instead, so that a new rule works everywhere. `count` is also an ordinary word."""
    names = RULES.keys() - {"count"}
    found = [
        f"{name}:{part.lineno}"
        for name, module in MODULES.items()
        for node in ast.walk(module)
        if isinstance(node, ast.Compare | ast.MatchValue | ast.Set) and not name.startswith("nndsl.training.rules")
        for part in ast.walk(node)
        if isinstance(part, ast.Constant) and part.value in names
    ]
    assert found == []
