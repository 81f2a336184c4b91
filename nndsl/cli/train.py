"""`nndsl train`: from a spec and a file of data to a model file."""

from argparse import Namespace
from typing import Any

from nndsl.charts.lines import check_chart_format, write_chart
from nndsl.cli.destination import check_destination
from nndsl.cli.history import Effort, efforts, panels, summary
from nndsl.cli.opening import MODEL_SUFFIX, files_of, is_model, open_spec
from nndsl.cli.reports import show_scores
from nndsl.cli.terminal import note, say, show
from nndsl.data.learning import Split
from nndsl.data.recipe import Recipe
from nndsl.data.roles import rules_of
from nndsl.data.trial import read_material, run_trial
from nndsl.data.windows import takes_whole_series
from nndsl.errors import ZooError, counted, listing
from nndsl.graph.ir import Graph
from nndsl.graph.spec import Spec
from nndsl.graph.stages import RULES
from nndsl.runtime.batches import open_sizes
from nndsl.runtime.history import History
from nndsl.runtime.model import Model
from nndsl.runtime.stages import lessons_of, stages_of


def execute(options: Namespace) -> None:
    if is_model(options.spec):
        hint = "to go on from its weights, call `fit` on it in Python"
        raise ZooError(f"{options.spec} is a trained model, and `train` starts from a spec", hint=hint)
    spec = open_spec(options.spec, options)
    _check_destinations(spec, options)
    overrides = fit_options(spec.graph, options)
    material = read_material(spec.graph, options, note)
    model = Model(spec, options.target, seed=options.seed or 0, threads=options.threads)
    trial = run_trial(model, material, note, **overrides)
    split, history = trial.split, trial.history
    model.save(options.output)

    found = _efforts(model, split, overrides, history)
    show(f"trained on {_amount(model, split)}{summary(found, history.converged)}")
    show_scores(trial.scores, "held out: ")
    say(f"wrote {options.output}")
    if options.plot:
        write_chart(options.plot, spec.graph.title or spec.graph.name, panels(found))
        say(f"wrote {options.plot}")


def _check_destinations(spec: Spec, options: Namespace) -> None:
    inputs = [*files_of(options.spec, spec), options.data, options.labels]
    check_destination(options.output, inputs)
    if options.output.suffix.lower() != MODEL_SUFFIX:
        raise ZooError(f"cannot write a model to {options.output}", hint=f"end the file's name with `{MODEL_SUFFIX}`")
    if options.plot:
        check_destination(options.plot, inputs, "--plot")
        check_chart_format(options.plot)


def fit_options(graph: Graph, options: Namespace) -> dict[str, Any]:
    """The keywords for `run_trial` that the options of `train` stand for."""
    rules, overrides = sorted(rules_of(graph)), {}
    for name in ("epochs", "batch"):
        if (value := getattr(options, name)) and any(name in RULES[rule] for rule in rules):
            overrides[name] = value
        elif value:
            note(f"`--{name}` changes nothing here: it is no option of {listing(rules)}")
    return overrides


def _efforts(model: Model, split: Split, overrides: dict[str, Any], history: History) -> list[Effort]:
    storage = model.engine.sized(open_sizes(model.spec.graph, split.training.x))
    stages = [
        (stage.rule, [lesson for _, lesson in lessons_of(storage, [stage], model.seed)])
        for stage in stages_of(model.spec, overrides)
    ]
    return list(efforts(history, stages))


def _amount(model: Model, split: Split) -> str:
    graph, window = model.spec.graph, Recipe.of(model.preparation).window
    if not window:
        return counted(split.count, "sequence" if graph.sequential else "row")
    if takes_whole_series(graph):
        return counted(split.count, "step")
    return f"{counted(len(split.training), 'window')} of {counted(window, 'step')}"
