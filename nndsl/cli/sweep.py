"""`nndsl sweep`: trains a spec with each combination of values, and keeps the best model."""

import hashlib
import platform
from argparse import Namespace
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib import import_module

from nndsl.api import read_spec
from nndsl.backends.cpu.executor.thread_pool import usable_cores
from nndsl.charts.lines import check_chart_format
from nndsl.cli.destination import check_destination
from nndsl.cli.opening import files_of, is_model
from nndsl.cli.stopping import last_words
from nndsl.cli.terminal import note, one_line, say, show, show_json, show_table, warn
from nndsl.cli.train import fit_options
from nndsl.data.notes import Ledger
from nndsl.data.training import check_options, read_material
from nndsl.errors import ZooError, counted, suggestion
from nndsl.graph.ir import Graph
from nndsl.graph.spec import Spec
from nndsl.sweep import local
from nndsl.sweep.folder import BEST, CHART, RESULTS, Folder, opened
from nndsl.sweep.grid import Params, combinations, label
from nndsl.sweep.identity import identity_of
from nndsl.sweep.job import Job, Outcome, Result
from nndsl.sweep.table import rows_of, text_of, write_chart

MOST_SHOWN = 20


def execute(options: Namespace) -> None:
    if options.scheduler:
        import_module("nndsl.sweep.cluster")  # a missing extra is named before anything is read or written
    if is_model(options.spec):
        raise ZooError(f"{options.spec} is a trained model, and `sweep` starts from a spec")
    spec, trials = read_spec(options.spec, None, options.network), combinations(options.params)
    graph = _first_graph(spec, trials)
    material = read_material(graph, options, note)
    check_options(graph, material.dataset, material.options)
    job = Job(spec, material, fit_options(graph, options), options.target, options.seed or 0, options.threads or 1)
    if options.plot:
        check_chart_format(options.plot)
    with opened(options.output, identity_of(job), trials) as folder:
        if options.plot:
            check_destination(options.plot, [*files_of(options.spec, spec), options.data, options.labels], "--plot")
        _run(job, folder, len(trials), options)
        if not (ranked := folder.ranked):
            first = folder.results[0]
            raise ZooError(f"every trial failed; with {label(first.params)}: {first.error}")
        charts = [folder.path / CHART, *filter(None, [options.plot])]
        for path in charts:
            write_chart(path, graph.title or graph.name, ranked, len(trials))
    (_show_json if options.json else _show)(folder, list(trials[0]))
    if failed := len(trials) - len(ranked):
        warn(f"{failed:,} of {counted(len(trials), 'trial')} failed; {folder.path / RESULTS} says why")
    for path in (folder.path / RESULTS, *charts, folder.path / BEST):
        say(f"wrote {path}")


def _first_graph(spec: Spec, trials: Sequence[Params]) -> Graph:
    """It says how the data is to be read. Values that make no network cost only their own trials."""
    for name in trials[0]:
        if name not in spec.parameters:
            raise ZooError(
                f"the network has no parameter `{name}`", hint=suggestion(name, spec.parameters) or "it has none"
            )
    errors = []
    for params in trials:
        try:
            return replace(spec, params=params).graph
        except ZooError as error:
            errors.append(error)
    raise errors[0]


def _run(job: Job, folder: Folder, count: int, options: Namespace) -> None:
    waiting, said = folder.waiting, Ledger(note)
    if done := count - len(waiting):
        note(f"{folder.path} has {done:,} of {counted(count, 'trial')} already")
    if not waiting:
        return
    farewell = partial(say, "stopped; the same command goes on with the trials that are left")
    with last_words(farewell), closing(_outcomes(job, waiting, options)) as outcomes:
        for number, outcome in enumerate(outcomes, done + 1):
            folder.add(outcome)
            for text in outcome.notes:
                said(text)
            say(one_line(f"[{number}/{count}] {label(outcome.result.params)}: {_words(outcome.result)}"))


def _outcomes(job: Job, trials: Sequence[Params], options: Namespace) -> Generator[Outcome, None, None]:
    if options.scheduler:
        from nndsl.sweep import cluster

        place = hashlib.sha256(repr((platform.node(), options.output.resolve())).encode()).hexdigest()
        return cluster.outcomes(job, trials, options.scheduler, f"nndsl-sweep-{place[:16]}", note)
    cores = options.threads or usable_cores()
    workers = min(len(trials), options.workers or (1 if options.target == "cuda" else cores))
    return local.outcomes(replace(job, threads=max(1, cores // workers)), trials, workers)


def _words(result: Result) -> str:
    if result.error:
        return f"failed: {result.error}"
    return ", ".join(f"{name} {value:.4g}" for name, value in {**result.scores, "loss": result.loss}.items())


def _show(folder: Folder, names: Sequence[str]) -> None:
    cells = [[text_of(cell, 4) for cell in row[:-1]] for row in rows_of(names, folder.ranked[:MOST_SHOWN])]
    show_table(cells, [True] * len(cells[0]))
    if baselines := folder.ranked[0].baselines:
        show(one_line(f"baseline: {', '.join(f'{name} {value:.4g}' for name, value in baselines.items())}"))
    show(one_line(f"best: {label(folder.ranked[0].params)}"))
    if len(folder.ranked) > 1:
        note("these are validation scores: they chose the best trial, so its score on new data may be a little worse")


def _show_json(folder: Folder, names: Sequence[str]) -> None:
    def entry(result: Result) -> dict[str, object]:
        return {key: value for key, value in vars(result).items() if key not in ("rank", "accident")}

    files = {"results": folder.path / RESULTS, "chart": folder.path / CHART, "model": folder.path / BEST}
    show_json({"best": entry(folder.ranked[0]), "trials": list(map(entry, folder.results)), **files})
