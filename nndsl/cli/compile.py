"""`nndsl compile`: builds a network's kernels, or prints one of the stages on the way to them."""

from __future__ import annotations

from argparse import Namespace
from typing import TYPE_CHECKING, Any, cast

from nndsl.cli.destination import check_destination
from nndsl.cli.listings import graph_lines, tree_lines
from nndsl.cli.opening import check_sized, files_of, open_spec, waiting_layers, with_shapes
from nndsl.cli.terminal import note, say, show
from nndsl.errors import ZooError, listing
from nndsl.files import write_whole
from nndsl.graph.spec import Spec

if TYPE_CHECKING:
    from nndsl.runtime.engine import Compiled
    from nndsl.tensor.program import Extents


def execute(options: Namespace) -> None:
    spec = open_spec(options.spec, options)
    if options.output and not options.emit:
        raise ZooError("`-o` takes a stage, and kernels go to the cache", hint="choose a stage with `--emit`")
    if options.output:
        check_destination(options.output, files_of(options.spec, spec))
    if not options.emit:
        if built := _compiled(spec, options, options.target):
            for compiled in built if options.target == "cuda" else ():
                cast(Any, compiled.executable).compile_for(_extents(options))
            use = "training" if options.training else "inference"
            say(f"compiled `{spec.graph.name}` for {use} on {options.target}")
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
        case "passes" if options.target != "reference":
            from nndsl.backends.cpu.target import host_target
            from nndsl.passes.pipeline import CUDA_PASSES, cpu_passes, show_passes

            host = host_target()
            passes = CUDA_PASSES if options.target == "cuda" else cpu_passes(host.lanes, host.can_permute)
            return "\n".join(show_passes(passes, c.program) for c in _compiled(spec, options, "reference")).rstrip()
    if options.target == "cuda":  # it takes no GPU to generate and compile kernels
        from nndsl.backends.cuda.listings import codes_of, show_codes

        programs = [compiled.program for compiled in _compiled(spec, options, "reference")]
        return show_codes(codes_of(programs, _extents(options)), options.emit)
    if options.emit == "ptx":
        raise ZooError(f"the target `{options.target}` has no stage `ptx`", hint="use `--target cuda`")
    executables = [compiled.executable for compiled in _compiled(spec, options, options.target)]
    return "\n".join(executable.listing(options.emit) for executable in executables).rstrip()


def _extents(options: Namespace) -> Extents:
    from nndsl.tensor.program import Extents

    return Extents(options.steps, options.batch)


def _compiled(spec: Spec, options: Namespace, target: str) -> list[Compiled]:
    from nndsl.cli.programs import Recorder, compile_inference, compile_training

    check_sized(waiting_layers(with_shapes(spec, options.shape).graph))
    shapes = dict(options.shape)
    learned = {name: sizes for name, sizes in shapes.items() if spec.graph.layers[name].shape is None}
    engine = Recorder(spec.with_shapes(learned), target, options.threads, options.seed or 0)
    storage = engine.sized({name: tuple(sizes) for name, sizes in shapes.items() if name not in learned})
    if not options.training:
        compile_inference(engine, storage)
    elif others := compile_training(engine, storage):
        message = f"there is no training step to compile for {listing(others)}: NumPy and SciPy do that work"
        if options.emit and not engine.built:
            raise ZooError(message, hint="leave out `--training` to see how the network runs")
        note(message)
    return engine.built
