"""A spec's `train` lines, with the caller's keywords, as lessons."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from nndsl.errors import ZooError, listing, unknown
from nndsl.graph.ir import Graph, Stage
from nndsl.graph.spec import Spec
from nndsl.graph.stages import RULES, SUPERVISED
from nndsl.lower.rules.backprop import check_outputs_are_fed
from nndsl.lower.storage import Storage
from nndsl.runtime.reading import layer_names
from nndsl.runtime.rules import LESSONS
from nndsl.runtime.rules.lesson import Lesson

OPTIONS = sorted({option for options in RULES.values() for option in options} - {"real", "fake"} | {"on"})


def stages_of(spec: Spec, overrides: Mapping[str, object]) -> list[Stage]:
    """The spec's `train` lines. A keyword replaces the option of that name in each one whose rule has it."""
    stages = list(spec.graph.stages) or [Stage("backprop", {})]
    for name, value in overrides.items():
        if name not in OPTIONS:
            raise unknown("training option", name, OPTIONS)
        if value is None:
            continue
        if name == "on":
            stages = [replace(stage, on=_layers_named(spec.graph, value)) for stage in stages]
            continue
        if not any(name in RULES[stage.rule] for stage in stages):
            rules = dict.fromkeys(stage.rule for stage in stages)
            known = listing(dict.fromkeys(option for rule in rules for option in (*RULES[rule], "on")))
            raise ZooError(f"`{name}` is no option of {listing(rules)}", hint=f"choose from {known}")
        option = {name: spec.option(name, value)}
        stages = [replace(s, options={**s.options, **option}) if name in RULES[s.rule] else s for s in stages]
    return stages


def lessons_of(storage: Storage, stages: Sequence[Stage], seed: int) -> list[tuple[Stage, Lesson]]:
    """Checks every stage against the network, before the first one moves a weight."""
    for stage in stages:
        if stage.rule in SUPERVISED:
            check_outputs_are_fed(storage.graph, stage)
    return [(stage, lesson) for stage in stages for lesson in LESSONS[stage.rule](storage, stage, seed)]


def _layers_named(graph: Graph, given: object) -> frozenset[str]:
    """A network's name stands for all its layers."""
    if not (names := layer_names(given, "on")):
        raise ZooError("`on` names no layer", hint="leave it out to train them all")
    for name in names:
        if name not in graph.layers and name not in graph.blocks:
            raise unknown("layer", name, [*graph.layers, *graph.blocks])
    return frozenset(layer for layer in graph.layers for name in names if f"{layer}.".startswith(f"{name}."))
