"""`nndsl train`: trains a spec or a model on a file of data, with a checkpoint to resume from."""

from argparse import Namespace

from nndsl.cli import imported, reports, resolve
from nndsl.cli.signals import on_interrupt
from nndsl.cli.terminal import note, say
from nndsl.data.readers.sources import rereadable
from nndsl.data.training import read_training_data, run_trial
from nndsl.draw.charts import check_chart_format
from nndsl.errors import ZooError
from nndsl.files import file_errors
from nndsl.training.minibatch import Diverged


def execute(options: Namespace) -> None:
    has_trend = options.trend is not None
    spec_only = {"--window": options.window, "--by": options.by, "--classes": options.classes, "--trend": has_trend}
    model = resolve.open_model(options, options.target, options.threads, spec_only)
    if model.edges and not model.edges.keep_order:
        raise ZooError(f"{options.spec} rearranges its inputs or outputs", hint="call `fit` on it in Python")
    options.data = rereadable(options.data)
    imported.take_pixels(model, options, options.data)

    inputs = [*resolve.files_of(options.spec, model.spec), options.data, options.labels]
    resolve.check_destination(options.output, inputs)
    if options.output.suffix.lower() != resolve.MODEL_SUFFIX:
        raise ZooError(f"cannot write a model to {options.output}", hint="end the file's name with `.safetensors`")
    checkpoint = options.output.with_suffix(".progress.safetensors")
    resolve.check_destination(checkpoint, inputs)
    if options.plot:
        resolve.check_destination(options.plot, inputs, "--plot")
        check_chart_format(options.plot)

    keywords = resolve.fit_options(model.spec.graph, options) | {"checkpoint": checkpoint, "resume": options.resume}
    if options.resume and not checkpoint.exists():
        note(f"there is no {checkpoint} to resume from, so training starts at the beginning")
    elif checkpoint.exists() and not options.resume:
        note(f"starting afresh, though `--resume` would go on from {checkpoint}")

    def tell_of_progress() -> None:
        kept = f"the progress is in {checkpoint}: add `--resume` to the same command to go on"
        say(f"stopped; {kept if checkpoint.exists() else 'there was no progress to keep yet'}")

    with on_interrupt(tell_of_progress):
        trained = model.preparation if resolve.is_model(options.spec) else None
        material = read_training_data(model.spec.graph, options, note, trained)
        learner = imported.by_layers(model, material.dataset.path)
        try:
            trial = run_trial(learner, material, note, **keywords)
        except Diverged:
            kept = f"; the last progress that was saved is in {checkpoint}" if checkpoint.exists() else ""
            note(f"no model is written{kept}")
            raise
        model.save(options.output)
    with file_errors("remove", checkpoint):
        checkpoint.unlink(missing_ok=True)
    reports.report_training(learner, trial, options)
