"""The typed tree of a `.zoo` file. Every node knows its place in the text."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from nndsl.errors import Span


@dataclass(frozen=True)
class Node:
    span: Span = field(repr=False, compare=False)


@dataclass(frozen=True)
class Number(Node):
    value: float


@dataclass(frozen=True)
class Name(Node):
    text: str


@dataclass(frozen=True)
class Member(Node):
    """`owner.part`"""

    owner: Name
    part: Name


@dataclass(frozen=True)
class Past(Node):
    """`name@steps`"""

    name: Name
    steps: Expression


@dataclass(frozen=True)
class Argument(Node):
    keyword: Name | None
    value: Expression


@dataclass(frozen=True)
class Call(Node):
    name: Name
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class Operation(Node):
    operator: str
    operands: tuple[Expression, ...]


@dataclass(frozen=True)
class Items(Node):
    values: tuple[Expression, ...]


Expression = Number | Name | Member | Past | Call | Operation | Items


@dataclass(frozen=True)
class Parameter(Node):
    name: Name
    default: Expression | None


@dataclass(frozen=True)
class Shape(Node):
    sizes: tuple[Expression | None, ...]


@dataclass(frozen=True)
class Layer(Node):
    name: Name
    count: Expression | None
    kind: Name
    shape: Shape | None
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class Path(Node):
    names: tuple[Name, ...]


@dataclass(frozen=True)
class Arrow(Node):
    symmetric: bool
    options: tuple[Argument, ...]


@dataclass(frozen=True)
class Chain(Node):
    ends: tuple[Layer | Path, ...]
    arrows: tuple[Arrow, ...]


@dataclass(frozen=True)
class Train(Node):
    rule: Call


@dataclass(frozen=True)
class Settle(Node):
    arguments: tuple[Argument, ...]


@dataclass(frozen=True)
class Ports(Node):
    ports: tuple[Call, ...]


@dataclass(frozen=True)
class Loop(Node):
    """The short form, `loop full`, has neither a value nor a port."""

    value: Name | None
    arrow: Arrow
    port: Name | None


@dataclass(frozen=True)
class Definition(Node):
    kind: Literal["value", "param", "start", "running"]
    name: Name
    value: Expression


@dataclass(frozen=True)
class Penalty(Node):
    value: Expression


@dataclass(frozen=True)
class Role(Node):
    name: Name


@dataclass(frozen=True)
class Feed(Node):
    style: Call


@dataclass(frozen=True)
class Draw(Node):
    colour: Name
    mark: str | None


@dataclass(frozen=True)
class Import(Node):
    path: str


@dataclass(frozen=True)
class Function(Node):
    name: Name
    parameters: tuple[Parameter, ...]
    body: Expression


@dataclass(frozen=True)
class Cell(Node):
    name: Name
    parameters: tuple[Parameter, ...]
    statements: tuple[Ports | Loop | Definition | Penalty | Role | Feed | Draw, ...]


@dataclass(frozen=True)
class Network(Node):
    name: Name
    parameters: tuple[Parameter, ...]
    title: str | None
    statements: tuple[Chain | Train | Settle, ...]


@dataclass(frozen=True)
class File(Node):
    declarations: tuple[Import | Function | Cell | Network, ...]
