"""`nndsl sweep`: a grid search that trains a spec with each combination of values, and keeps the best."""

import hashlib
import platform
from argparse import Namespace
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import replace
from functools import partial
from importlib import import_module

from nndsl.api import read_spec
from nndsl.backends.cpu.executor.thread_pool import usable_cores
from nndsl.cli.resolve import check_destination, files_of, fit_options, is_model
from nndsl.cli.signals import on_interrupt
from nndsl.cli.terminal import note, one_line, say, show, show_json, show_table, warn
from nndsl.data.notes import NoteAggregator
from nndsl.data.training import check_options, read_training_data
from nndsl.draw.charts import check_chart_format
from nndsl.errors import ZooError, counted, suggestion
from nndsl.graph.ir import Graph
from nndsl.graph.spec import Spec
from nndsl.sweep import local
from nndsl.sweep.folder import BEST, CHART, RESULTS, SweepFolder, fingerprint, open_folder
from nndsl.sweep.trials import Params, SweepConfig, TrialOutcome, TrialResult, combinations, label

MOST_SHOWN = 20


def execute(options: Namespace) -> None:
    if options.scheduler:
        import_module("nndsl.sweep.cluster")  # a missing extra is named before anything is read or written
    if is_model(options.spec):
        raise ZooError(f"{options.spec} is a trained model, and `sweep` starts from a spec")
    spec = read_spec(options.spec, None, options.network)
    trials = combinations(options.params)
    graph = _first_graph(spec, trials)
    material = read_training_data(graph, options, note)
    check_options(graph, material.dataset, material.options)
    keywords = fit_options(graph, options)
    config = SweepConfig(spec, material, keywords, options.target, options.seed or 0, options.threads or 1)
    if options.plot:
        check_chart_format(options.plot)
    with open_folder(options.output, fingerprint(config), trials) as folder:
        if options.plot:
            check_destination(options.plot, [*files_of(options.spec, spec), options.data, options.labels], "--plot")
        _run(config, folder, len(trials), options)
        if not (ranked := folder.ranked):
            first = folder.results[0]
            raise ZooError(f"every trial failed; with {label(first.params)}: {first.error}")
        charts = [folder.path / CHART, *filter(None, [options.plot])]
        for path in charts:
            folder.draw(path, graph.title or graph.name)
    (_show_json if options.json else _show)(folder)
    if failed := len(trials) - len(ranked):
        warn(f"{failed:,} of {counted(len(trials), 'trial')} failed; {folder.path / RESULTS} says why")
    for path in (folder.path / RESULTS, *charts, folder.path / BEST):
        say(f"wrote {path}")


def _first_graph(spec: Spec, trials: Sequence[Params]) -> Graph:
    """The graph of the first valid trial, which says how to read the data. Invalid values fail only their trials."""
    for name in trials[0]:
        if name not in spec.parameters:
            hint = suggestion(name, spec.parameters) or "it has none"
            raise ZooError(f"the network has no parameter `{name}`", hint=hint)
    errors = []
    for params in trials:
        try:
            return replace(spec, params=params).graph
        except ZooError as error:
            errors.append(error)
    raise errors[0]


def _run(config: SweepConfig, folder: SweepFolder, count: int, options: Namespace) -> None:
    waiting = folder.waiting
    said = NoteAggregator(note)
    if done := count - len(waiting):
        note(f"{folder.path} has {done:,} of {counted(count, 'trial')} already")
    if not waiting:
        return
    farewell = partial(say, "stopped; the same command goes on with the trials that are left")
    with on_interrupt(farewell), closing(_outcomes(config, waiting, options)) as outcomes:
        for number, outcome in enumerate(outcomes, done + 1):
            folder.add(outcome)
            for text in outcome.notes:
                said(text)
            result = outcome.result
            words = f"failed: {result.error}" if result.error else _figures({**result.scores, "loss": result.loss})
            say(one_line(f"[{number}/{count}] {label(result.params)}: {words}"))


def _outcomes(config: SweepConfig, trials: Sequence[Params], options: Namespace) -> Generator[TrialOutcome, None, None]:
    if options.scheduler:
        from nndsl.sweep import cluster

        place = hashlib.sha256(repr((platform.node(), options.output.resolve())).encode()).hexdigest()
        return cluster.outcomes(config, trials, options.scheduler, f"nndsl-sweep-{place[:16]}", note)
    cores = options.threads or usable_cores()
    workers = min(len(trials), options.workers or (1 if options.target == "cuda" else cores))
    return local.outcomes(replace(config, threads=max(1, cores // workers)), trials, workers)


def _figures(values: Mapping[str, float | None]) -> str:
    return ", ".join(f"{name} {value:.4g}" for name, value in values.items())


def _show(folder: SweepFolder) -> None:
    cells = [row[:-1] for row in folder.table(folder.ranked[:MOST_SHOWN], 4)]  # the last column is for errors
    show_table(cells, [True] * len(cells[0]))
    if baselines := folder.ranked[0].baselines:
        show(one_line(f"baseline: {_figures(baselines)}"))
    show(one_line(f"best: {label(folder.ranked[0].params)}"))
    if len(folder.ranked) > 1:
        note("these are validation scores: they chose the best trial, so its score on new data may be a little worse")


def _show_json(folder: SweepFolder) -> None:
    def entry(result: TrialResult) -> dict[str, object]:
        return {key: value for key, value in vars(result).items() if key not in ("rank", "accident")}

    files = {"results": folder.path / RESULTS, "chart": folder.path / CHART, "model": folder.path / BEST}
    show_json({"best": entry(folder.ranked[0]), "trials": list(map(entry, folder.results)), **files})
