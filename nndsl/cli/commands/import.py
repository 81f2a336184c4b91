"""`nndsl import`: turns an ONNX file, or a pretrained model of the hub, into a spec and a model file."""

from argparse import Namespace
from pathlib import Path

from nndsl.cli.resolve import is_onnx, read_onnx
from nndsl.cli.terminal import say, show_json
from nndsl.errors import ZooError, counted
from nndsl.files import file_errors, write_atomically
from nndsl.hub.importing import pretrained
from nndsl.runtime.model_file import write_model


def execute(options: Namespace) -> None:
    with file_errors("read", source := Path(options.file)):
        is_file = source.is_file() or (is_onnx(source) and not source.is_dir())
        stem = source.stem if is_file else source.resolve().name
    spec, model = (options.output / (stem + suffix) for suffix in (".zoo", ".safetensors"))
    for path in (spec, model):
        if path.exists() and not options.force:  # it may have been edited or trained since
            raise ZooError(f"{path} is there already", hint="give `-o` another folder, or say `--force`")
    if is_file and options.revision:
        raise ZooError(f"{source} is a file, so it has no revisions")
    if not is_file and (options.shape or options.pixels):
        raise ZooError("`--shape` and `--pixels` are for ONNX files: a model of the hub says what it takes")
    saved = read_onnx(options.file, options) if is_file else pretrained(options.file, options.revision)
    with file_errors("write", options.output):
        options.output.mkdir(parents=True, exist_ok=True)
    write_model(model, saved)
    write_atomically(spec, saved.spec.bundle.sources[0].text.encode())
    graph = saved.spec.graph
    weights = graph.weight_count
    say(f"wrote {spec} and {model}: {counted(len(graph.layers), 'layer')}, {counted(weights, 'weight')}")
    if options.json:
        show_json({"spec": spec, "model": model, "layers": len(graph.layers), "weights": weights})
