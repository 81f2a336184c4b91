"""Compiles the programs that a call or `fit` would, with no data, and lists their stages for `nndsl compile`."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from nndsl.backends.base import Store
from nndsl.cli.resolve import check_sized, waiting_layers, with_shapes
from nndsl.cli.terminal import note, say
from nndsl.errors import ZooError, listing
from nndsl.graph.spec import Spec
from nndsl.graph.validation import check_groups
from nndsl.lower import programs
from nndsl.lower.forward import Mode
from nndsl.lower.variables import WeightLayout
from nndsl.runtime.engine import CompiledProgram, Engine, backend_for, precision_name
from nndsl.runtime.fetches import fetches_for
from nndsl.runtime.inputs.batch import Batch
from nndsl.runtime.settling import Settler, answers
from nndsl.tensor.printer import show_program
from nndsl.tensor.program import Extents, Program
from nndsl.training.minibatch import MinibatchTrainer
from nndsl.training.rules import train_lines, trainers_for

USUAL_STEPS = 128  # the default of `--steps` for `cuda`; for a library it has none


class Recorder(Engine):
    """An engine that lists in `built` each program that it compiles."""

    def __init__(self, spec: Spec, target: str, threads: int | None, seed: int, precision: str | None = None) -> None:
        check_groups(spec.graph)
        super().__init__(spec, backend_for(target, None, threads, precision), seed, {})
        self.built: list[CompiledProgram] = []

    def compile(
        self, program: Program, stores: Sequence[Store] = (), streaming: bool = False, full_precision: bool = False
    ) -> CompiledProgram:
        self.built.append(super().compile(program, stores, streaming, full_precision))
        return self.built[-1]


def compile_inference(engine: Engine, layout: WeightLayout) -> None:
    """Compiles what a call runs. Settling compiles its programs as it comes to them, so it is run on a row of zeros."""
    graph = layout.graph
    wanted = fetches_for(graph, [layer.name for layer in graph.inputs], None)
    if not graph.groups:
        engine.compiled(programs.inference, layout, Mode(), wanted.values)
        return
    shapes = {layer.name: () if layer.cell.encoding == "tokens" else layer.sizes for layer in graph.inputs}
    zeros = Batch(Extents(1, 1), {name: np.zeros((1, *shape), engine.backend.dtype) for name, shape in shapes.items()})
    if graph.outputs:
        answers(engine, layout, zeros, wanted)
        return
    for group in graph.groups:
        Settler(engine, layout, zeros).run(group, replace(graph.settle, steps=min(2, graph.settle.steps)), ())


def compile_training(engine: Engine, layout: WeightLayout) -> list[str]:
    """Compiles a step of each `train` line, with classes as a softmax's targets. Returns the rules that have none."""
    outputs = layout.graph.outputs
    labelled = frozenset(o.name for o in outputs if not o.target and o.cell.final_function == "softmax")
    others = []
    for line, trainer in trainers_for(layout, train_lines(engine.spec, {}), engine.seed):
        if isinstance(trainer, MinibatchTrainer):
            trainer.compile(engine, layout, Mode(training=True, labelled=labelled))
        elif line.rule not in others:
            others.append(line.rule)
    return others


def build_kernels(spec: Spec, options: Namespace) -> None:
    if built := _compiled(spec, options, options.target):
        for compiled in built if options.target == "cuda" else ():
            cast(Any, compiled.executable).compile_for(Extents(options.steps or USUAL_STEPS, options.batch))
        say(f"compiled `{spec.graph.name}` for {'training' if options.training else 'inference'} on {options.target}")


def stage_text(spec: Spec, options: Namespace) -> str:
    """What `--emit` prints for the tensor programs, or for a later stage. Listing CUDA kernels takes no GPU."""
    if options.emit == "ptx" and options.target != "cuda":
        raise ZooError(f"the target `{options.target}` has no stage `ptx`", hint="use `--target cuda`")
    needs_cpu_kernels = options.target == "cpu" and options.emit not in ("program", "passes")
    built = _compiled(spec, options, "cpu" if needs_cpu_kernels else "reference")
    if options.emit == "program":
        return "\n".join(show_program(compiled.program) for compiled in built).rstrip()
    if options.emit == "passes" and options.target != "reference":
        from nndsl.backends.cpu.target import host_target
        from nndsl.passes.narrowing import Narrowing
        from nndsl.passes.pipeline import CUDA_PASSES, cpu_passes, show_passes

        host = host_target()
        narrowing = Narrowing(precision_name(options.precision), has_bfloat16_dot=host.has_bfloat16_dot)
        passes = CUDA_PASSES if options.target == "cuda" else cpu_passes(host.lanes, host.can_permute, narrowing)
        return "\n".join(show_passes(passes, compiled.program) for compiled in built).rstrip()
    if options.target == "cuda":
        from nndsl.backends.cuda.listings import launch_plans, show_launch_plans

        extents = Extents(options.steps or USUAL_STEPS, options.batch)
        return show_launch_plans(launch_plans([compiled.program for compiled in built], extents), options.emit)
    return "\n".join(compiled.executable.listing(options.emit) for compiled in built).rstrip()


def _compiled(spec: Spec, options: Namespace, target: str) -> list[CompiledProgram]:
    check_sized(waiting_layers(with_shapes(spec, options.shape).graph))
    shapes = dict(options.shape)
    learned = {name: sizes for name, sizes in shapes.items() if spec.graph.layers[name].shape is None}
    precision = options.precision if target == "cpu" else None
    engine = Recorder(spec.with_shapes(learned), target, options.threads, options.seed or 0, precision)
    layout = engine.sized({name: tuple(sizes) for name, sizes in shapes.items() if name not in learned})
    if not options.training:
        compile_inference(engine, layout)
    elif others := compile_training(engine, layout):
        message = f"there is no training step to compile for {listing(others)}: NumPy and SciPy do that work"
        if options.emit and not engine.built:
            raise ZooError(message, hint="leave out `--training` to see how the network runs")
        note(message)
    return engine.built
