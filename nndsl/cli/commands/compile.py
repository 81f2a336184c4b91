"""`nndsl compile`: builds a network's kernels, or prints one stage of the compiler."""

from argparse import Namespace

from nndsl.cli import listings, resolve
from nndsl.cli.terminal import say, show
from nndsl.errors import ZooError
from nndsl.files import write_whole


def execute(options: Namespace) -> None:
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
