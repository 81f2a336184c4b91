"""`nndsl train`: from a spec and a file of data to a model file."""

from argparse import Namespace

from nndsl.charts.lines import check_chart_format, write_chart
from nndsl.cli.destination import check_destination
from nndsl.cli.history import Effort, efforts, panels, summary
from nndsl.cli.inputs import column_names, with_targets
from nndsl.cli.opening import MODEL_SUFFIX, files_of, is_model, open_spec
from nndsl.cli.reports import show_scores
from nndsl.cli.terminal import note, say, show
from nndsl.data.choices import Choices
from nndsl.data.learning import Split, fit, prepare
from nndsl.data.pieces import whole
from nndsl.data.prediction import predict
from nndsl.data.recipe import Recipe
from nndsl.data.roles import rules_of
from nndsl.data.scores import scores
from nndsl.data.windows import takes_whole_series
from nndsl.errors import ZooError, counted, listing
from nndsl.graph.ir import Graph
from nndsl.graph.spec import Spec
from nndsl.graph.stages import RULES
from nndsl.runtime.batches import open_sizes
from nndsl.runtime.model import Model
from nndsl.runtime.training import History, lessons_of, stages_of


def execute(options: Namespace) -> None:
    if is_model(options.spec):
        hint = "to go on from its weights, call `fit` on it in Python"
        raise ZooError(f"{options.spec} is a trained model, and `train` starts from a spec", hint=hint)
    spec = open_spec(options.spec, options)
    _check_destinations(spec, options)
    overrides = _overrides(spec.graph, options)
    recipe = Recipe(window=options.window, by=options.by)
    (dataset,) = with_targets(whole(spec.graph, options.data, note, recipe), spec.graph, options, recipe, {}, note)
    columns, ignore = column_names(dataset, options.columns), column_names(dataset, options.ignore)
    choices = Choices(columns, ignore, options.holdout, options.window, options.classes, options.trend, options.by)
    model = Model(spec, options.target, seed=options.seed or 0, threads=options.threads)
    split = prepare(model, dataset, choices, note)
    history = fit(model, split.training, note, **overrides)
    model.save(options.output)

    found = _efforts(model, split, overrides, history)
    show(f"trained on {_amount(model, split)}{summary(found, history.converged)}")
    if split.holdout:
        show_scores(scores(model, split.holdout, predict(model, split.holdout), split.warm_up), "held out: ")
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


def _overrides(graph: Graph, options: Namespace) -> dict[str, int]:
    rules, overrides = sorted(rules_of(graph)), {}
    for name in ("epochs", "batch"):
        if (value := getattr(options, name)) and any(name in RULES[rule] for rule in rules):
            overrides[name] = value
        elif value:
            note(f"`--{name}` changes nothing here: it is no option of {listing(rules)}")
    return overrides


def _efforts(model: Model, split: Split, overrides: dict[str, int], history: History) -> list[Effort]:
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
