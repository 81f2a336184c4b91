"""`nndsl export`: writes a model as an ONNX file."""

from argparse import Namespace

from nndsl.cli import resolve
from nndsl.cli.terminal import say
from nndsl.errors import ZooError


def execute(options: Namespace) -> None:
    model = resolve.open_for_export(options)
    if not resolve.is_onnx(options.output):
        hint = "end the file's name with `.onnx`; `nndsl compile` writes libraries"
        raise ZooError(f"cannot export to {options.output}", hint=hint)
    model.to_onnx(options.output, lengths=options.lengths, read=options.read or None, stream=options.stream)
    say(f"wrote {options.output}")
