"""`nndsl train`."""

from argparse import Namespace
from pathlib import Path

from nndsl.cli.options import (
    SPEC,
    Parser,
    add_computing,
    add_json,
    add_output,
    add_parameters,
    add_pixels,
    add_training,
)
from nndsl.cli.signals import on_interrupt
from nndsl.cli.terminal import note, say
from nndsl.errors import ZooError
from nndsl.files import explained

SUMMARY = "train a network on a file of data, and save the model"
EXAMPLES = ["nndsl train feed_forward --data penguins.csv --predict species --holdout 0.2 -o penguins.safetensors"]


def add_arguments(parser: Parser) -> None:
    add = parser.add_argument
    add_parameters(parser)
    add_training(parser, f"{SPEC}; or a .safetensors or .onnx model, to go on from its weights")
    add("--plot", type=Path, metavar="FILE", help="draw the learning curve to an .svg, .png or .pdf file")
    add_output(parser, "MODEL", "the .safetensors file to write", required=True)
    add("--resume", action="store_true", help="go on where the same command was stopped")
    add_pixels(parser)
    add_json(parser, "the scores and the history")
    add_computing(parser)


def execute(options: Namespace) -> None:
    from nndsl.cli import imported, reports, resolve
    from nndsl.data.readers.sources import rereadable
    from nndsl.data.training import read_material, run_trial
    from nndsl.draw.charts import check_chart_format
    from nndsl.training.minibatch import Diverged

    fixed = {"--window": options.window, "--by": options.by, "--classes": options.classes}
    model = resolve.open_model(options, options.target, options.threads, fixed | {"--trend": options.trend is not None})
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
        material = read_material(model.spec.graph, options, note, trained)
        learner = imported.by_layers(model, material.dataset.path)
        try:
            trial = run_trial(learner, material, note, **keywords)
        except Diverged:
            kept = f"; the last progress that was saved is in {checkpoint}" * checkpoint.exists()
            note(f"no model is written{kept}")
            raise
        model.save(options.output)
    with explained("remove", checkpoint):
        checkpoint.unlink(missing_ok=True)
    reports.report_training(learner, trial, options)
