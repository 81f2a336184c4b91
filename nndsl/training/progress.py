"""A progress bar, where someone is watching."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Report = Callable[[int, str | None], None]
"""Takes the amount of work just done, and any new status text."""


def quiet(amount: int, words: str | None) -> None:
    """Drops a report."""


@contextmanager
def progress(total: int | None, wanted: bool | None = None) -> Iterator[Report]:
    """With `wanted` left as None, it shows at a terminal or in a notebook."""
    in_notebook = "ipykernel" in sys.modules
    if not (wanted if wanted is not None else in_notebook or (sys.stderr and sys.stderr.isatty())):
        yield quiet
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn()
    with Progress(
        *columns, TimeRemainingColumn(elapsed_when_finished=True), console=Console(stderr=True), refresh_per_second=4
    ) as bar:
        task = bar.add_task("compiling", total=total)
        yield lambda amount, words: bar.update(task, advance=amount, description=words)
