"""Cells with no network around them, for the `cell` view."""

from dataclasses import dataclass
from functools import cached_property

from nndsl.errors import Source, ZooError, unknown
from nndsl.graph.cycles import order_signals
from nndsl.graph.ir import Connection, Graph, Settle
from nndsl.graph.library import Declared
from nndsl.graph.scope import Scope, parameter_names
from nndsl.graph.spec import Spec
from nndsl.graph.unfold import Body, Unfolded
from nndsl.syntax import tree
from nndsl.syntax.parser import parse_expression


@dataclass(frozen=True)
class LoneCells(Spec):
    """Its graph has a layer with no shape for each of the `cells`, and `params` are their arguments. It cannot run."""

    cells: tuple[str, ...] = ()

    @property
    def parameters(self) -> list[str]:
        return [name for cell in self.cells for name in parameter_names(self.module.kinds[cell])]

    @cached_property
    def graph(self) -> Graph:
        known = {name: kind for name, kind in self.module.kinds.items() if isinstance(kind.node, tree.Cell)}
        for key in set(self.cells) - known.keys():
            raise unknown("cell", key, known)
        kinds = [known[name] for name in self.cells]
        for key in sorted(self.params.keys() - self.parameters):
            raise unknown("parameter", key, self.parameters, if_none="this cell has none")
        name, whole = kinds[0].node.name, Unfolded()
        network = tree.Network(name.span, name, (), None, tuple(map(self._declaration_of, kinds)))
        body = Body(Declared(network, self.module), Scope(self.module), whole, None, ())
        loops = tuple(whole.connections.values())
        feeds = [
            Connection(key, "", "out", key, draft.layer.cell.ports, draft.instance.feed, name.span)
            for key, draft in body.drafts.items()
        ]
        order = order_signals(whole.layers, loops)
        return Graph(name.text, None, whole.layers, (*loops, *feeds), {}, {}, (), Settle(), False, order)

    def _declaration_of(self, kind: Declared) -> tree.Chain:
        name = kind.node.name
        given = {key: text for key, text in self.params.items() if key in parameter_names(kind)}
        for parameter in kind.node.parameters:
            if not parameter.default and parameter.name.text not in given:
                hint = "give it a default, or set it as a parameter of the picture"
                raise ZooError(f"to be drawn alone, `{kind.name}` needs `{parameter.name.text}`", parameter.span, hint)
        values = {key: parse_expression(Source(f"<parameter {key}>", text)) for key, text in given.items()}
        arguments = tuple(tree.Argument(value.span, tree.Name(value.span, key), value) for key, value in values.items())
        return tree.Chain(name.span, (tree.Layer(name.span, name, None, name, None, arguments),), ())


def for_view(spec: Spec, view: str, cell: str | None) -> Spec:
    """In the `cell` view, a text with no network stands for the named cell, or else for all that it declares."""
    declarations = spec.module.file.declarations
    cells = (cell,) if cell else tuple(node.name.text for node in declarations if isinstance(node, tree.Cell))
    if view != "cell" or spec.network or not cells or any(isinstance(node, tree.Network) for node in declarations):
        return spec
    return LoneCells(spec.bundle, spec.module, params=spec.params, cells=cells)
