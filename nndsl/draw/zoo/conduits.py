"""The layers that the zoo view leaves out, as they only pass values on."""

from dataclasses import replace

from nndsl.draw.outline import Outline
from nndsl.graph.styles.unitwise import Identity
from nndsl.graph.terms import Read


def without_conduits(whole: Outline) -> Outline:
    conduits = {name: whole.arriving[name][0] for name in whole.layers if _is_conduit(whole, name)}
    conduits = {name: feed for name, feed in conduits.items() if feed.source not in conduits}
    return replace(
        whole,
        layers={name: layer for name, layer in whole.layers.items() if name not in conduits},
        links=tuple(
            replace(link, source=feed.source, through=feed.style) if (feed := conduits.get(link.source)) else link
            for link in whole.links
            if link.target not in conduits
        ),
    )


def _is_conduit(outline: Outline, name: str) -> bool:
    """Such a layer is there for the language's sake: to end a sequence, or to lead into an inner network."""
    layer, arriving, leaving = outline.layers[name], outline.arriving[name], outline.leaving[name]
    term = layer.cell.final_term
    is_plain = isinstance(term, Read) and term.kind == "port" and not (layer.bias or layer.cell.mark or layer.is_output)
    if not (is_plain and len(arriving) == 1 and leaving) or any(link.connection.symmetric for link in leaving):
        return False
    (feed,) = arriving
    is_entrance = isinstance(feed.style, Identity) and "input" in layer.cell.roles and len(leaving) == 1
    return (feed.style.ends_time or is_entrance) and not feed.stroke.delayed
