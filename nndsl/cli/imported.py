"""`nndsl run` on an imported model, with arrays under the names and in the layouts of the original."""

from argparse import Namespace
from typing import Any

import numpy as np

from nndsl.cli.delivery import check_output, delivery, is_picture
from nndsl.cli.destination import check_destination
from nndsl.cli.making import settling
from nndsl.cli.opening import files_of
from nndsl.cli.terminal import show_json
from nndsl.data.arrays import holds_arrays, read_arrays
from nndsl.data.results import number_block
from nndsl.errors import ZooError, listing
from nndsl.runtime.model import Model


def takes_whole_arrays(model: Model, options: Namespace) -> bool:
    """Otherwise it runs as any other model does, which is right only if its layers keep the original's order."""
    if not (model.edges and options.input):
        return False
    asks_more = options.labels or options.predict or options.columns or options.ignore or options.read or options.keep
    makes_more = options.generate or settling(options) or is_picture(options.output)
    is_plain = holds_arrays(options.input) and not (asks_more or makes_more)
    if not (is_plain or model.edges.keep_order):
        hint = "give an .npy, or an .npz with an array for each input, and no option but `-o` with a file of numbers"
        raise ZooError(f"{options.spec} rearranges its inputs or outputs, so it only runs on arrays", hint=hint)
    return is_plain


def run_arrays(model: Model, options: Namespace) -> None:
    assert model.edges
    inputs, outputs = model.edges.inputs, model.edges.outputs
    if options.output:
        check_destination(options.output, [*files_of(options.spec, model.spec), options.input])
        check_output(options.output, len(outputs), is_text=False)
    arrays = read_arrays(options.input)
    if len(inputs) > 1 and not isinstance(arrays, dict):
        hint = f"give an .npz with an array for each of {listing(edge.name for edge in inputs)}"
        raise ZooError(f"{options.input} holds one array, and {options.spec} takes {len(inputs)}", hint=hint)
    found = model(arrays)
    by_name = found if isinstance(found, dict) else {outputs[0].name: found}
    results = {name: np.atleast_1d(array) for name, array in by_name.items()}
    by_row = {
        e.name: np.moveaxis(results[e.name], e.axes[0], 0) if e.has_batch else results[e.name][None] for e in outputs
    }
    document: dict[str, Any] = {"rows": len(next(iter(by_row.values()))), "scores": {}, "filled": {}}
    with delivery(options.output, document if options.json else None) as deliver:
        deliver(results, lambda: [number_block(name, values, []) for name, values in by_row.items()])
    if options.json:
        show_json(document)
