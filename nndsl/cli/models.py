"""From the arguments to a model: a saved one, or a spec with `--weights` or `--untrained`."""

from argparse import Namespace
from contextlib import suppress

from nndsl.api import load_model
from nndsl.cli.opening import is_model, is_onnx, open_spec, read_onnx, refuse_spec_options, with_shapes
from nndsl.cli.terminal import note
from nndsl.errors import ZooError
from nndsl.runtime.model import Model
from nndsl.runtime.model_file import read_model


def open_model(options: Namespace, target: str, threads: int | None) -> Model:
    if is_model(options.spec):
        shapes = options.shape and not is_onnx(options.spec)
        given = {"-D": options.params, "--network": options.network, "--shape": shapes}
        refuse_spec_options(options.spec, given | {"--weights": options.weights, "--untrained": options.untrained})
        if is_onnx(options.spec):
            return Model.of(read_onnx(options.spec, options), target, options.seed, None, threads)
        return load_model(options.spec, target, seed=options.seed, threads=threads)
    spec = with_shapes(open_spec(options.spec, options), options.shape)
    if spec.graph.weights and not (options.weights or options.untrained):
        hint = "run the model that `nndsl train` writes, give `--weights FILE`, or say `--untrained`"
        raise ZooError(f"`{spec.graph.name}` has not been trained, so its outputs would mean nothing", hint=hint)
    return Model(spec, target, seed=options.seed or 0, threads=threads)


def load_weights(model: Model, options: Namespace) -> None:
    path = options.weights
    model.load_weights(path)
    with suppress(ZooError):  # plain weights, with no model around them
        if read_model(path).preparation.scaling:
            command = f"nndsl {options.command} {path}"
            note(f"`--weights` takes values as they are; to scale them as in training, use `{command}`")
