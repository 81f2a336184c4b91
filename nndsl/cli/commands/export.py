"""`nndsl export`: writes a model as an ONNX file."""

from argparse import Namespace

from nndsl.cli import resolve
from nndsl.cli.terminal import say
from nndsl.errors import ZooError


def execute(options: Namespace) -> None:
    model = resolve.open_trained(options, "reference", threads=None)
    resolve.check_destination(options.output, [*resolve.files_of(options.spec, model.spec), options.weights])
    if not resolve.is_onnx(options.output):
        raise ZooError(f"cannot export to {options.output}", hint="end the file's name with `.onnx`")
    graph = model.spec.graph
    resolve.check_sized([name for name in resolve.waiting_layers(graph) if graph.layers[name].shape is None])
    resolve.load_weights(model, options)
    model.to_onnx(options.output, lengths=options.lengths, read=options.read or None, stream=options.stream)
    say(f"wrote {options.output}")
