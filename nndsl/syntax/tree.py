"""The abstract syntax tree of a `.zoo` file. Node classes are named after the rules of `grammars/zoo.lark`."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from typing_extensions import dataclass_transform

from nndsl.errors import Span


@dataclass_transform(frozen_default=True)
@dataclass(frozen=True)
class Node:
    """Each subclass is made a frozen dataclass. Nodes are equal whatever their `span`, their place in the text."""

    span: Span = field(repr=False, compare=False)

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)


class Number(Node):
    value: float


class Name(Node):
    text: str


class Member(Node):
    owner: Name  # `owner.part`
    part: Name


class Past(Node):
    name: Name  # `name@steps`
    steps: Expression


class Argument(Node):
    keyword: Name | None
    value: Expression


class Call(Node):
    name: Name
    arguments: tuple[Argument, ...]


class Operation(Node):
    operator: str
    operands: tuple[Expression, ...]


class Items(Node):
    values: tuple[Expression, ...]


class AxisValue(Node):
    name: Name  # `name = value`, of an axis
    value: Expression


class Index(Node):
    value: Expression  # `value[axis=position]`
    positions: tuple[AxisValue, ...]


Expression = Number | Name | Member | Past | Call | Operation | Items | Index


class Parameter(Node):
    name: Name
    default: Expression | None


class Shape(Node):
    sizes: tuple[Expression | None, ...]  # None is a `?`


class Layer(Node):
    name: Name
    count: Expression | None  # the 3 of `name: 3 * Block`
    kind: Name  # a cell or a network
    shape: Shape | None
    arguments: tuple[Argument, ...]


class Path(Node):
    names: tuple[Name, ...]  # `block.layer.port`


class Arrow(Node):
    symmetric: bool
    options: tuple[Argument, ...]


class Chain(Node):
    ends: tuple[Layer | Path, ...]  # `a -> b -> c`: one more than the arrows
    arrows: tuple[Arrow, ...]


class Train(Node):
    rule: Call


class Settle(Node):
    arguments: tuple[Argument, ...]


class Axes(Node):
    axes: tuple[AxisValue, ...]


class Port(Node):
    name: Name
    axes: tuple[Name, ...] | None
    arguments: tuple[Argument, ...]


class Ports(Node):
    ports: tuple[Port, ...]


class Loop(Node):
    value: Name | None  # the short form, `loop full`, has neither a value nor a port
    arrow: Arrow
    port: Name | None


class Definition(Node):
    kind: Literal["value", "param", "fixed_param", "start", "running"]
    name: Name
    axes: tuple[Name, ...] | None
    value: Expression


class Penalty(Node):
    value: Expression


class Role(Node):
    name: Name


class Feed(Node):
    style: Call


class Draw(Node):
    colour: Name
    mark: str | None


class Import(Node):
    path: str


class Function(Node):
    name: Name
    parameters: tuple[Parameter, ...]
    body: Expression


class Cell(Node):
    name: Name
    parameters: tuple[Parameter, ...]
    statements: tuple[Axes | Ports | Loop | Definition | Penalty | Role | Feed | Draw, ...]


class Synapse(Node):
    name: Name
    parameters: tuple[Parameter, ...]
    statements: tuple[Axes | Ports | Loop | Definition | Penalty | Role | Feed | Draw, ...]


class Network(Node):
    name: Name
    parameters: tuple[Parameter, ...]
    title: str | None
    statements: tuple[Chain | Train | Settle, ...]


class File(Node):
    declarations: tuple[Import | Function | Cell | Synapse | Network, ...]
