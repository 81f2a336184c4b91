"""`nndsl train`: from a spec, or a model, and a file of data to a model file."""

from argparse import Namespace
from dataclasses import asdict
from pathlib import Path
from typing import Any

from nndsl.charts.lines import check_chart_format, write_chart
from nndsl.cli.confusion import imbalance
from nndsl.cli.destination import check_destination
from nndsl.cli.history import efforts, panels, summary
from nndsl.cli.imported import by_layers, take_pixels
from nndsl.cli.opening import MODEL_SUFFIX, files_of, is_model, open_spec, read_saved, refuse_spec_options
from nndsl.cli.reports import scores_as_json, show_scores
from nndsl.cli.stopping import last_words
from nndsl.cli.terminal import note, say, show, show_json
from nndsl.data.metrics import Accuracy
from nndsl.data.readers.sources import rereadable
from nndsl.data.roles import rules_of
from nndsl.data.schema import Schema
from nndsl.data.training import Trial, read_material, run_trial
from nndsl.data.windows import takes_whole_series
from nndsl.errors import ZooError, counted, listing
from nndsl.files import explained
from nndsl.graph.ir import Graph
from nndsl.graph.stages import RULES
from nndsl.runtime.model import Model
from nndsl.runtime.rules.drill import Diverged

RULE_OPTIONS = ("epochs", "batch", "optimizer", "schedule", "warmup")
PROGRESS_SUFFIX = ".progress"


def execute(options: Namespace) -> None:
    model, goes_on = _open(options), is_model(options.spec)
    options.data = rereadable(options.data)
    take_pixels(model, options, options.data)
    progress = options.output.parent / f"{options.output.stem}{PROGRESS_SUFFIX}{MODEL_SUFFIX}"
    _check_destinations(model, progress, options)
    keywords = fit_options(model.spec.graph, options) | {"checkpoint": progress, "resume": options.resume}
    if options.resume and not progress.exists():
        note(f"there is no {progress} to resume from, so training starts at the beginning")
    elif progress.exists() and not options.resume:
        note(f"starting afresh, though `--resume` would go on from {progress}")

    def tell_of_progress() -> None:
        kept = f"the progress is in {progress}: add `--resume` to the same command to go on"
        say(f"stopped; {kept if progress.exists() else 'there was no progress to keep yet'}")

    with last_words(tell_of_progress):
        material = read_material(model.spec.graph, options, note, model.preparation if goes_on else None)
        try:
            trial = run_trial(by_layers(model, material.dataset.path), material, note, **keywords)
        except Diverged:
            note(f"no model is written{f'; the last progress that was saved is in {progress}' * progress.exists()}")
            raise
        model.save(options.output)
    with explained("remove", progress):
        progress.unlink(missing_ok=True)
    _report(trial, options)


def fit_options(graph: Graph, options: Namespace) -> dict[str, Any]:
    """The keywords for `run_trial` that the options of `train` stand for."""
    rules = sorted(rules_of(graph))
    keywords = {name: value for name in ("patience", "class_weight") if (value := getattr(options, name))}
    for name in RULE_OPTIONS:
        if (value := getattr(options, name)) and any(name in RULES[rule] for rule in rules):
            keywords[name] = value
        elif value:
            note(f"`--{name}` changes nothing here: it is no option of {listing(rules)}")
    return keywords


def _open(options: Namespace) -> Model:
    if not is_model(options.spec):
        return Model(open_spec(options.spec, options), options.target, seed=options.seed or 0, threads=options.threads)
    given = {"-D": options.params, "--network": options.network, "--window": options.window, "--by": options.by}
    refuse_spec_options(options.spec, given | {"--classes": options.classes, "--trend": options.trend is not None})
    model = Model.of(read_saved(options.spec, options), options.target, options.seed, None, options.threads)
    if model.edges and not model.edges.keep_order:
        raise ZooError(f"{options.spec} rearranges its inputs or outputs", hint="call `fit` on it in Python")
    return model


def _check_destinations(model: Model, progress: Path, options: Namespace) -> None:
    inputs = [*files_of(options.spec, model.spec), options.data, options.labels]
    check_destination(options.output, inputs)
    if options.output.suffix.lower() != MODEL_SUFFIX:
        raise ZooError(f"cannot write a model to {options.output}", hint=f"end the file's name with `{MODEL_SUFFIX}`")
    check_destination(progress, inputs)
    if options.plot:
        check_destination(options.plot, inputs, "--plot")
        check_chart_format(options.plot)


def _report(trial: Trial, options: Namespace) -> None:
    history, graph = trial.history, trial.model.spec.graph
    found = efforts(history)
    is_held_out = trial.model.seen.complete
    if not options.json:
        show(f"trained on {_amount(trial)}{summary(found, history)}")
        show_scores(trial.scores, "held out: " if is_held_out else "left out of this run: ")
        if trial.scores and not is_held_out:
            note("this model has no record of its earlier training rows, so that score may be on some of them")
        for name, score in trial.scores.items():
            if isinstance(score, Accuracy) and (caution := imbalance(score)):
                advice = "; `--class-weight balanced` makes rare classes count for more" * _could_weigh(graph, options)
                note(f"{f'{name}: ' * (len(trial.scores) > 1)}{caution}{advice}")
    say(f"wrote {options.output}")
    if options.plot:
        write_chart(options.plot, graph.title or graph.name, panels(found, history))
        say(f"wrote {options.plot}")
    if options.json:
        result = {"model": options.output, "rows": len(trial.split.rows), "epochs": len(history.loss)}
        loss = history.loss[-1] if history.loss else None
        result |= {"loss": loss, "scores": scores_as_json(trial.scores), "held_out": bool(trial.scores) and is_held_out}
        show_json(result | {"history": asdict(history)})


def _could_weigh(graph: Graph, options: Namespace) -> bool:
    return not options.class_weight and set(rules_of(graph)) == {"backprop"}


def _amount(trial: Trial) -> str:
    graph, window, split = trial.model.spec.graph, Schema.of(trial.model.preparation).window, trial.split
    if not window:
        return counted(len(split.rows), "sequence" if graph.sequential else "row")
    if takes_whole_series(graph):
        return counted(len(split.rows), "step")
    return f"{counted(len(split.training), 'window')} of {counted(window, 'step')}"
