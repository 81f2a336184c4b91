"""`nndsl train`: trains a spec or a model on a file of data, perhaps with a new head, and keeps a checkpoint."""

from argparse import Namespace
from functools import partial

import numpy as np

from nndsl.cli import imported, reports, resolve
from nndsl.cli.signals import on_interrupt
from nndsl.cli.terminal import note, say
from nndsl.data.dataset import DataOptions
from nndsl.data.loading import load
from nndsl.data.preprocessing import Examples
from nndsl.data.readers.sources import rereadable
from nndsl.data.training import Split, Trial, read_training_data, run_trial
from nndsl.draw.charts import check_chart_format
from nndsl.errors import ZooError, listing
from nndsl.files import file_errors
from nndsl.graph.ir import Graph
from nndsl.training.minibatch import Diverged
from nndsl.tuning.backbone import Backbone
from nndsl.tuning.pipeline import HEAD, fine_tuned, is_pretrained

DATA_OPTIONS = ("data", "labels", "predict", "columns", "ignore", "holdout", "window", "by", "trend", "classes")


def execute(options: Namespace) -> None:
    has_trend = options.trend is not None
    spec_only = {"--window": options.window, "--by": options.by, "--trend": has_trend}
    model = resolve.open_model(options, options.target, options.threads, spec_only)
    is_trained = resolve.is_model(options.spec)
    gets_head = options.tune is not None or is_pretrained(model)
    if gets_head and not is_trained:
        hint = "give a model file, or a name or folder of the hub; or leave out `--tune`"
        raise ZooError(f"`--tune` builds on trained weights, and {options.spec} has none", hint=hint)
    if is_trained and not gets_head:
        resolve.refuse_spec_options(options.spec, {"--classes": options.classes})
    if model.edges and not model.edges.keep_order:
        raise ZooError(f"{options.spec} rearranges its inputs or outputs", hint="call `fit` on it in Python")
    _check_data_options(model.spec.graph, options)
    if options.data:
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

    graph = (Backbone(model.spec).with_head("softmax") if gets_head else model.spec).graph
    keywords = resolve.fit_options(graph, options) | {"checkpoint": checkpoint, "resume": options.resume}
    if options.resume and not checkpoint.exists():
        note(f"there is no {checkpoint} to resume from, so training starts at the beginning")
    elif checkpoint.exists() and not options.resume:
        note(f"starting afresh, though `--resume` would go on from {checkpoint}")

    def tell_of_progress() -> None:
        kept = f"the progress is in {checkpoint}: add `--resume` to the same command to go on"
        say(f"stopped; {kept if checkpoint.exists() else 'there was no progress to keep yet'}")

    with on_interrupt(tell_of_progress):
        try:
            if gets_head:
                read = partial(load, options.data)
                model, trial = fine_tuned(model, read, DataOptions.of(options), options.tune or HEAD, note, **keywords)
                learner = model
            elif not options.data:
                learner = model
                trial = Trial(Split(Examples({}, {}), None, np.arange(0)), model.fit(**keywords), {})
            else:
                material = read_training_data(graph, options, note, model.preparation if is_trained else None)
                learner = imported.by_layers(model, material.dataset.path)
                trial = run_trial(learner, material, note, **keywords)
        except Diverged:
            kept = f"; the last progress that was saved is in {checkpoint}" if checkpoint.exists() else ""
            note(f"no model is written{kept}")
            raise
        model.save(options.output)
    with file_errors("remove", checkpoint):
        checkpoint.unlink(missing_ok=True)
    reports.report_training(learner, trial, options)


def _check_data_options(graph: Graph, options: Namespace) -> None:
    if (graph.inputs or options.tune is not None) and not options.data:
        raise ZooError(f"`{graph.name}` learns from data, and none is given", hint="give `--data FILE`")
    given = [f"--{name}" for name in DATA_OPTIONS if getattr(options, name)]
    if given and not graph.inputs:
        hint = "it runs for `--steps`; give an output its targets with `target=`, or call `fit(y=...)` in Python"
        raise ZooError(f"`{graph.name}` has no input, so it takes no {listing(given)}", hint=hint)
