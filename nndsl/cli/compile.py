"""`nndsl compile`: builds a network's kernels, or prints one of the stages on the way to them."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING

from nndsl.cli.destination import check_destination
from nndsl.cli.listings import graph_lines, tree_lines
from nndsl.cli.opening import check_sized, files_of, open_spec, waiting_layers, with_shapes
from nndsl.cli.terminal import say, show
from nndsl.errors import ZooError
from nndsl.files import write_whole
from nndsl.graph.spec import Spec

if TYPE_CHECKING:
    from nndsl.runtime.engine import Compiled


def execute(options: Namespace) -> None:
    spec = open_spec(options.spec, options)
    if options.output and not options.emit:
        raise ZooError("`-o` takes a stage, and kernels go to the cache", hint="choose a stage with `--emit`")
    if options.output:
        check_destination(options.output, files_of(options.spec, spec))
    if not options.emit:
        _compiled(spec, options, options.target)
        say(f"compiled `{spec.graph.name}` for {'training' if options.training else 'inference'} on {options.target}")
    elif options.output:
        write_whole(options.output, f"{_stage(spec, options)}\n".encode())
        say(f"wrote {options.output}")
    else:
        show(_stage(spec, options))


def _stage(spec: Spec, options: Namespace) -> str:
    match options.emit:
        case "tree":
            return "\n".join(tree_lines(spec.module.file))
        case "graph":
            return "\n".join(graph_lines(with_shapes(spec, options.shape).graph))
        case "program":
            from nndsl.tensor.printer import show_program

            return "\n".join(show_program(c.program) for c in _compiled(spec, options, "reference")).rstrip()
    executables = [compiled.executable for compiled in _compiled(spec, options, options.target)]
    return "\n".join(executable.listing(options.emit) for executable in executables).rstrip()


def _compiled(spec: Spec, options: Namespace, target: str) -> list[Compiled]:
    """The program for inference, or that of each `train` line, with classes as the targets of a softmax."""
    from nndsl.lower import programs
    from nndsl.lower.forward import Mode
    from nndsl.runtime.model import Model
    from nndsl.runtime.reading import reading
    from nndsl.runtime.rules.drill import Drill
    from nndsl.runtime.training import lessons_of, stages_of

    graph = with_shapes(spec, options.shape).graph
    check_sized(waiting_layers(graph))
    shapes = dict(options.shape)
    learned = {name: sizes for name, sizes in shapes.items() if spec.graph.layers[name].shape is None}
    model = Model(spec.with_shapes(learned), target, seed=options.seed or 0, threads=options.threads)
    storage = model.engine.sized({name: tuple(sizes) for name, sizes in shapes.items() if name not in learned})
    if not options.training:
        wanted = reading(graph, [layer.name for layer in graph.inputs], None)
        return [model.engine.compiled(programs.inference, storage, Mode(), wanted.values)]
    labelled = frozenset(o.name for o in graph.outputs if not o.target and o.cell.final_function == "softmax")
    mode = Mode(training=True, labelled=labelled)
    lessons = [lesson for _, lesson in lessons_of(storage, stages_of(model.spec, {}), model.seed)]
    return [lesson.compile(model.engine, storage, mode)[0] for lesson in lessons if isinstance(lesson, Drill)]
