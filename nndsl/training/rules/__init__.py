"""The `Rule` protocol, and the way from a spec's `train` lines to the trainers that run them.

To add a rule:
1. Declare its options and traits in `graph/rules.py`. A new numeric option needs no more; `numeric_option` reads it,
   with its default. `graph/options.py` parses other kinds.
2. Write a module of its name in this package, with a function `trainers`. `count.py` is a short example of a rule that
   solves at once, and `kohonen.py` of one that takes minibatch steps. Its options reach a step as `arguments`.
3. Describe it in `docs/rules.md` and `docs/language.md`.

A local rule needs no kernel: write a surrogate objective whose gradient is its update, and give that to
`descent_program`. `.map("stop_gradient")` holds a factor constant.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from typing import Protocol

from nndsl.errors import ZooError, listing, unknown
from nndsl.graph.ir import Graph, TrainLine
from nndsl.graph.learning import lines_of, rules_of
from nndsl.graph.rules import RULES
from nndsl.graph.spec import Spec
from nndsl.lower.variables import WeightLayout
from nndsl.runtime.fetches import layer_names
from nndsl.training.rules.common import check_outputs_are_fed
from nndsl.training.trainer import Trainer


class Rule(Protocol):
    """What the module of a learning rule provides."""

    def trainers(self, layout: WeightLayout, line: TrainLine, seed: int) -> Sequence[Trainer]:
        """One for each part of the network that the line trains, in order. Raises `misfit` if it cannot train this one.

        It must change nothing: `fit` calls it for every line before the first weight moves.
        """


def rule_named(name: str) -> Rule:
    return import_module(f"{__name__}.{name}")


def trainers_for(layout: WeightLayout, lines: Sequence[TrainLine], seed: int) -> list[tuple[TrainLine, Trainer]]:
    for line in lines:
        if rules_of(layout.graph)[line.rule].supervised:
            check_outputs_are_fed(layout.graph, line)
    return [(line, trainer) for line in lines for trainer in rule_named(line.rule).trainers(layout, line, seed)]


def train_lines(spec: Spec, overrides: Mapping[str, object]) -> list[TrainLine]:
    """The spec's `train` lines. A keyword of `fit` replaces that option in each line whose rule has it."""
    lines = lines_of(spec.graph)
    known = dict.fromkeys(option for line in lines for option in (*RULES[line.rule].options, "on"))
    for name, value in overrides.items():
        if name not in known and name not in (options := {x for traits in RULES.values() for x in traits.options}):
            raise unknown("training option", name, sorted({*options, "on"}))
        if value is None:
            continue
        if name not in known:
            rules = listing(dict.fromkeys(line.rule for line in lines))
            raise ZooError(f"`{name}` is no option of {rules}", hint=f"choose from {listing(known)}")
        if name == "on":
            lines = [replace(line, on=_layers_named(spec.graph, value)) for line in lines]
        else:
            for number, line in enumerate(lines):
                if name in RULES[line.rule].options:
                    lines[number] = replace(line, options={**line.options, name: spec.option(name, value, line.rule)})
    return lines


def _layers_named(graph: Graph, given: object) -> frozenset[str]:
    """A network's name stands for all its layers."""
    if not (names := layer_names(given, "on")):
        raise ZooError("`on` names no layer", hint="leave it out to train them all")
    for name in names:
        if name not in graph.layers and name not in graph.blocks:
            raise unknown("layer", name, [*graph.layers, *graph.blocks])
    return frozenset(layer for layer in graph.layers for name in names if f"{layer}.".startswith(f"{name}."))
