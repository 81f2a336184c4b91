"""`nndsl import`."""

from argparse import Namespace
from pathlib import Path

from nndsl.cli.options import Parser, add_json, add_output, add_pixels, add_shapes
from nndsl.cli.terminal import say, show_json
from nndsl.errors import ZooError, counted
from nndsl.files import explained, write_whole

SUMMARY = "turn an ONNX file into a spec and a model"
EXAMPLES = ["nndsl import resnet18.onnx -o resnet"]


def add_arguments(parser: Parser) -> None:
    parser.add_argument("file", metavar="FILE", help="an .onnx file")
    add_output(parser, "DIR", "the folder to write the spec and the model file to", required=True)
    add_shapes(parser, "INPUT=SIZES", "fix the last sizes of one of the file's inputs, such as image=3,224,224")
    add_pixels(parser)
    parser.add_argument("--force", action="store_true", help="replace files of the same names")
    add_json(parser, "what was written")


def execute(options: Namespace) -> None:
    from nndsl.cli.resolve import read_onnx
    from nndsl.runtime.model_file import write_model

    spec, model = (options.output / (Path(options.file).stem + suffix) for suffix in (".zoo", ".safetensors"))
    for path in (spec, model):
        if path.exists() and not options.force:  # it may have been edited or trained since
            raise ZooError(f"{path} is there already", hint="give `-o` another folder, or say `--force`")
    saved = read_onnx(options.file, options)
    with explained("write", options.output):
        options.output.mkdir(parents=True, exist_ok=True)
    write_model(model, saved)
    write_whole(spec, saved.spec.bundle.sources[0].text.encode())
    graph = saved.spec.graph
    weights = sum(weight.count or 0 for weight in graph.weights.values())
    say(f"wrote {spec} and {model}: {counted(len(graph.layers), 'layer')}, {counted(weights, 'weight')}")
    if options.json:
        show_json({"spec": spec, "model": model, "layers": len(graph.layers), "weights": weights})
