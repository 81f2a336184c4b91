"""`nndsl import`: turns an ONNX file into a spec and a model file."""

from argparse import Namespace
from pathlib import Path

from nndsl.cli.resolve import read_onnx
from nndsl.cli.terminal import say, show_json
from nndsl.errors import ZooError, counted
from nndsl.files import file_errors, write_atomically
from nndsl.runtime.model_file import write_model


def execute(options: Namespace) -> None:
    spec, model = (options.output / (Path(options.file).stem + suffix) for suffix in (".zoo", ".safetensors"))
    for path in (spec, model):
        if path.exists() and not options.force:  # it may have been edited or trained since
            raise ZooError(f"{path} is there already", hint="give `-o` another folder, or say `--force`")
    saved = read_onnx(options.file, options)
    with file_errors("write", options.output):
        options.output.mkdir(parents=True, exist_ok=True)
    write_model(model, saved)
    write_atomically(spec, saved.spec.bundle.sources[0].text.encode())
    graph = saved.spec.graph
    weights = sum(weight.count or 0 for weight in graph.weights.values())
    say(f"wrote {spec} and {model}: {counted(len(graph.layers), 'layer')}, {counted(weights, 'weight')}")
    if options.json:
        show_json({"spec": spec, "model": model, "layers": len(graph.layers), "weights": weights})
