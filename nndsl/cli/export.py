"""`nndsl export`: a model as an ONNX file."""

from argparse import Namespace

from nndsl.cli.destination import check_destination
from nndsl.cli.models import load_weights, open_model
from nndsl.cli.opening import check_sized, files_of, waiting_layers
from nndsl.cli.terminal import say
from nndsl.errors import ZooError


def execute(options: Namespace) -> None:
    model = open_model(options, "reference", threads=None)
    check_destination(options.output, [*files_of(options.spec, model.spec), options.weights])
    if options.output.suffix.lower() != ".onnx":
        raise ZooError(f"cannot export to {options.output}", hint="end the file's name with `.onnx`")
    graph = model.spec.graph
    check_sized([name for name in waiting_layers(graph) if graph.layers[name].shape is None])
    if options.weights:
        load_weights(model, options)
    model.to_onnx(options.output, lengths=options.lengths, read=options.read or None)
    say(f"wrote {options.output}")
