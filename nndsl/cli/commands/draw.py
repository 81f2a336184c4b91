"""`nndsl draw`: draws networks, once or whenever their files change."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from nndsl.cli.resolve import check_destination, files_of, is_model, open_for_view
from nndsl.cli.terminal import say
from nndsl.cli.watch import watch
from nndsl.draw.picture import checked_format, draw
from nndsl.errors import ZooError
from nndsl.plugins.request import dependencies


def execute(options: Namespace) -> None:
    def watched() -> Iterator[Path]:
        for name in options.specs:
            yield from [Path(name)] if is_model(name) else dependencies(Path(name))

    if options.watch:
        checked_format(options.output, options.view, options.theme, options.cell)
        watch(lambda: _draw(options), watched)
    else:
        _draw(options)


def _draw(options: Namespace) -> None:
    specs, weights = zip(*(open_for_view(name, options) for name in options.specs), strict=True)
    named = list(zip(options.specs, specs, strict=True))
    taken = {key for name, spec in named if not is_model(name) for key in spec.params}
    if spare := [key for key, _ in options.params if key not in taken]:
        raise ZooError(f"none of these specs has a parameter `{spare[0]}`")
    check_destination(options.output, [file for name, spec in named for file in files_of(name, spec)])
    look = {"view": options.view, "theme": options.theme, "legend": options.legend, "cell": options.cell}
    draw([spec.graph for spec in specs], options.output, weights=weights, **look)
    say(f"wrote {options.output}")
