"""`nndsl compile`."""

from argparse import Namespace

from nndsl.cli.options import Parser, add_computing, add_output, add_spec, at_least
from nndsl.cli.terminal import say, show
from nndsl.errors import ZooError
from nndsl.files import write_whole

SUMMARY = "build a network's kernels, or print a stage"
EXAMPLES = ["nndsl compile lenet --emit program"]
STAGES = ("tree", "graph", "program", "passes", "plan", "source", "llvm", "assembly", "ptx")


def add_arguments(parser: Parser) -> None:
    add_spec(parser)
    parser.add_argument("--emit", choices=STAGES, metavar="STAGE", help=f"print a stage: {', '.join(STAGES)}")
    parser.add_argument("--training", action="store_true", help="compile a training step, not inference")
    for name, usual, what in (("--batch", 32, "rows"), ("--steps", 128, "steps of time")):
        words = f"for `cuda`, the {what} of the calls to compile for (default: {usual})"
        parser.add_argument(name, type=at_least(1), default=usual, metavar="N", help=words)
    add_output(parser, "PATH", "write the stage to this file")
    add_computing(parser)


def execute(options: Namespace) -> None:
    from nndsl.cli import listings, resolve

    spec = resolve.open_spec(options.spec, options)
    if options.output and not options.emit:
        raise ZooError("`-o` takes a stage, and kernels go to the cache", hint="choose a stage with `--emit`")
    if options.output:
        resolve.check_destination(options.output, resolve.files_of(options.spec, spec))
    if options.emit == "tree":
        text = "\n".join(listings.tree_lines(spec.module.file))
    elif options.emit == "graph":
        text = "\n".join(listings.graph_lines(resolve.with_shapes(spec, options.shape).graph))
    else:
        from nndsl.cli import programs

        if not options.emit:
            programs.build_kernels(spec, options)
            return
        text = programs.stage_text(spec, options)
    if options.output:
        write_whole(options.output, f"{text}\n".encode())
        say(f"wrote {options.output}")
    else:
        show(text)
