"""`nndsl export`."""

from argparse import Namespace

from nndsl.cli.options import Parser, add_output, add_spec, add_weights_and_read, at_least
from nndsl.cli.terminal import say
from nndsl.errors import ZooError

SUMMARY = "write a model as an ONNX file"
EXAMPLES = ["nndsl export penguins.safetensors -o penguins.onnx"]


def add_arguments(parser: Parser) -> None:
    add_spec(parser)
    add_output(parser, "FILE", "the .onnx file to write", required=True)
    add_weights_and_read(parser)
    parser.add_argument("--lengths", action="store_true", help="take the length of each sequence as an input too")
    parser.add_argument("--seed", type=at_least(0), metavar="N", help="decides the starting weights (default: 0)")


def execute(options: Namespace) -> None:
    from nndsl.cli import resolve

    model = resolve.open_trained(options, "reference", threads=None)
    resolve.check_destination(options.output, [*resolve.files_of(options.spec, model.spec), options.weights])
    if not resolve.is_onnx(options.output):
        raise ZooError(f"cannot export to {options.output}", hint="end the file's name with `.onnx`")
    graph = model.spec.graph
    resolve.check_sized([name for name in resolve.waiting_layers(graph) if graph.layers[name].shape is None])
    resolve.load_weights(model, options)
    model.to_onnx(options.output, lengths=options.lengths, read=options.read or None)
    say(f"wrote {options.output}")
