"""Finds the programs that `nndsl compile` builds: those that a call, or `fit`, would."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from nndsl.backends.base import Store
from nndsl.graph.spec import Spec
from nndsl.lower import programs
from nndsl.lower.forward import Mode
from nndsl.lower.storage import Storage
from nndsl.lower.upward import check_groups
from nndsl.runtime.batches import Batch
from nndsl.runtime.engine import Compiled, Engine, backend_for
from nndsl.runtime.reading import reading
from nndsl.runtime.rules.drill import Drill
from nndsl.runtime.settling import Settler, answers
from nndsl.runtime.stages import lessons_of, stages_of
from nndsl.tensor.program import Extents, Program


class Recorder(Engine):
    """Keeps all that it has `built`, in order."""

    def __init__(self, spec: Spec, target: str, threads: int | None, seed: int) -> None:
        check_groups(spec.graph)
        super().__init__(spec, backend_for(target, None, threads), seed, {})
        self.built: list[Compiled] = []

    def compile(self, program: Program, stores: Sequence[Store] = (), streaming: bool = False) -> Compiled:
        self.built.append(super().compile(program, stores, streaming))
        return self.built[-1]


def compile_inference(engine: Engine, storage: Storage) -> None:
    """Settling compiles its programs as it comes to them, so it is run on a row of zeros."""
    graph = storage.graph
    wanted = reading(graph, [layer.name for layer in graph.inputs], None)
    if not graph.groups:
        engine.compiled(programs.inference, storage, Mode(), wanted.values)
        return
    shapes = {layer.name: () if layer.cell.encoding == "tokens" else layer.sizes for layer in graph.inputs}
    zeros = Batch(Extents(1, 1), {name: np.zeros((1, *shape), engine.backend.dtype) for name, shape in shapes.items()})
    if graph.outputs:
        answers(engine, storage, zeros, wanted)
        return
    for group in graph.groups:
        Settler(engine, storage, zeros).run(group, replace(graph.settle, steps=min(2, graph.settle.steps)), ())


def compile_training(engine: Engine, storage: Storage) -> list[str]:
    """A step of each `train` line, with classes as the targets of a softmax. Gives the rules that take no steps."""
    outputs = storage.graph.outputs
    labelled = frozenset(o.name for o in outputs if not o.target and o.cell.final_function == "softmax")
    others = []
    for stage, lesson in lessons_of(storage, stages_of(engine.spec, {}), engine.seed):
        if isinstance(lesson, Drill):
            lesson.compile(engine, storage, Mode(training=True, labelled=labelled))
        elif stage.rule not in others:
            others.append(stage.rule)
    return others
