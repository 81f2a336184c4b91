"""`nndsl train`: from a spec and a file of data to a model file."""

from argparse import Namespace

from nndsl.cli.destination import check_destination
from nndsl.cli.inputs import column_names, open_dataset
from nndsl.cli.opening import MODEL_SUFFIX, files_of, is_model, open_spec
from nndsl.cli.reports import show_scores
from nndsl.cli.terminal import note, say, show
from nndsl.data.learning import Choices, fit_arguments, prepare
from nndsl.data.prediction import predict
from nndsl.data.recipe import Recipe
from nndsl.data.scores import scores
from nndsl.errors import ZooError, counted
from nndsl.runtime.model import Model


def execute(options: Namespace) -> None:
    if is_model(options.spec):
        raise ZooError(f"{options.spec} is a trained model, and `train` starts from a spec")
    spec = open_spec(options.spec, options)
    check_destination(options.output, [*files_of(options.spec, spec), options.data, options.labels])
    if not is_model(options.output):
        raise ZooError(f"cannot write a model to {options.output}", hint=f"end the file's name with `{MODEL_SUFFIX}`")
    dataset = open_dataset(spec.graph, options.data, options, Recipe(window=options.window))
    columns, ignore = column_names(dataset, options.columns), column_names(dataset, options.ignore)
    model = Model(spec, options.target, seed=options.seed or 0, threads=options.threads)
    split = prepare(model, dataset, Choices(columns, ignore, options.holdout, options.window), note)
    history = model.fit(*fit_arguments(model, split.training), epochs=options.epochs, batch=options.batch)
    model.save(options.output)

    window, count = Recipe.of(model.preparation).window, len(split.training)
    amount = f"{counted(count, 'window')} of {counted(window, 'step')}" if window else counted(count, "row")
    loss = "".join(f", loss {loss:.4g}" for loss in history.loss[-1:])
    show(f"trained on {amount} for {counted(len(history.loss), 'epoch')}{loss}")
    if split.holdout:
        show_scores(scores(model, split.holdout, predict(model, split.holdout), split.warm_up), "held out: ")
    say(f"wrote {options.output}")
