"""The two ends of an arrow: the value that it reads, and the ports that it reaches."""

from collections.abc import Collection
from dataclasses import dataclass

from nndsl.errors import Span, ZooError, listing, suggestion
from nndsl.graph.ir import Cell
from nndsl.graph.layers import Draft
from nndsl.graph.styles.base import Style
from nndsl.syntax import tree


@dataclass(frozen=True)
class End:
    """A layer, perhaps one of its values or ports, and the name that it was written under."""

    draft: Draft
    selector: tree.Name | None
    written: str
    enters_network: bool = False

    @property
    def cell(self) -> Cell:
        return self.draft.layer.cell

    @property
    def layer(self) -> str:
        return self.draft.layer.name


def whole_layer(draft: Draft) -> End:
    return End(draft, None, draft.layer.name)


def as_path(expression: tree.Expression) -> tuple[tree.Name, ...]:
    match expression:
        case tree.Name():
            return (expression,)
        case tree.Member(owner=owner, part=part):
            return owner, part
    raise ZooError("expected the name of a layer", expression.span, "such as `x`, or `block.x` inside a network")


def value_read(source: End) -> str:
    return _selected(source, source.selector, "value", source.cell.values) if source.selector else "out"


def ports_reached(target: End, style: Style, span: Span) -> tuple[str, ...]:
    cell = target.cell
    if not cell.ports:
        hint = "arrows can only leave it"
        raise ZooError(f"`{target.written}` cannot be fed: `{cell.name}` has no ports", span, hint)
    if target.selector:
        return (_selected(target, target.selector, "port", cell.ports),)
    if len(cell.ports) > 1 and not style.weighted:
        message = f"`{style.name}` has no weights, so it reaches one port, and `{cell.name}` has several"
        raise ZooError(message, span, f"name one of {listing(cell.ports)}, as in `{target.written}.{cell.ports[0]}`")
    return cell.ports


def _selected(end: End, selector: tree.Name, kind: str, choices: Collection[str]) -> str:
    if selector.text not in choices:
        message = f"`{end.cell.name}` has no {kind} `{selector.text}`"
        raise ZooError(message, selector.span, suggestion(selector.text, choices))
    return selector.text
