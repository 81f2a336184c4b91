"""A figure without its geometry: what is joined to what. DOT is written from it."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Node:
    """`key` is any text, unique in its sketch. A `label` may have several lines. `colour` is one of the palette."""

    key: str
    label: str = ""
    colour: str | None = None
    shape: Literal["box", "circle", "doublecircle", "triangle", "point", "plain"] = "box"
    cluster: str | None = None


@dataclass(frozen=True)
class Tie:
    """Joins two nodes, by their keys. One that is not `ranking` may point against the flow."""

    source: str
    target: str
    label: str = ""
    dashed: bool = False
    faint: bool = False
    arrows: Literal["none", "forward", "both"] = "forward"
    ranking: bool = True
    weight: float | None = None


@dataclass(frozen=True)
class Cluster:
    key: str
    label: str = ""
    parent: str | None = None
    framed: bool = True


@dataclass(frozen=True)
class Sketch:
    nodes: tuple[Node, ...] = ()
    ties: tuple[Tie, ...] = ()
    clusters: tuple[Cluster, ...] = ()
    direction: Literal["LR", "TB", "BT"] = "LR"
