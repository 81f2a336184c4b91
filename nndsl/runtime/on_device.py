"""A call on arrays that are on the GPU. They are never copied, so only their shapes can be checked."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nndsl.errors import ZooError
from nndsl.lower import programs
from nndsl.lower.forward import Mode
from nndsl.runtime.batches import data_for_inputs, extents_of, open_sizes
from nndsl.runtime.engine import Engine, remember
from nndsl.runtime.preparation import Scaling
from nndsl.runtime.reading import reading

DLPACK_CUDA = 2
ON_THE_HOST = "give NumPy arrays"


def is_on_device(x: Any) -> bool:
    if isinstance(x, Mapping):
        return any(map(is_on_device, x.values()))
    if hasattr(x, "__dlpack_device__"):
        return bool(x.__dlpack_device__()[0] == DLPACK_CUDA)
    return hasattr(x, "__cuda_array_interface__")


def call_on_device(
    engine: Engine, scaling: Mapping[str, Scaling], x: Any, lengths: object, read: str | Sequence[str] | None
) -> Any:
    backend: Any = engine.backend
    if "arrays" not in backend.options:
        raise ZooError("the data is on the GPU", hint=f"{ON_THE_HOST}, or opt in with NNDSL_CUDA=arrays")
    from nndsl.backends.cuda.arrays import DeviceArray, borrowed

    graph = engine.graph
    is_coded = any(layer.cell.encoding in ("tokens", "index") for layer in graph.inputs)
    if lengths is not None or scaling or graph.groups or is_coded:
        message = "data on the GPU goes with no lengths, tokens, indexes, scaled columns or settling"
        raise ZooError(message, hint=ON_THE_HOST)
    given = x if isinstance(x, Mapping) else {graph.inputs[0].name if graph.inputs else "": x}
    views = {name: borrowed(backend.device, a, backend.dtype, f"the data for `{name}`") for name, a in given.items()}
    key = "on device", *((name, view.shape) for name, view in views.items()), repr(read)
    if (call := engine.shortcuts.get(key)) is None:
        blanks = {name: np.broadcast_to(0.0, view.shape) for name, view in views.items()}
        data = data_for_inputs(graph, blanks, "a call on the GPU takes data")
        storage = engine.sized(open_sizes(graph, data))
        extents, wanted = extents_of(storage.graph, data, {}, None), reading(storage.graph, data, read)
        if not extents.batch:
            raise ZooError("the data has no rows")
        compiled = engine.compiled(programs.inference, storage, Mode(), wanted.values)
        shapes = [output.full_shape(extents) for output in compiled.program.outputs.values()]
        executable: Any = compiled.executable

        def call(addresses: Mapping[str, int]) -> Any:
            inputs = {**addresses, **{name: np.array(seed) for name, seed in engine.fresh_seeds(compiled).items()}}
            buffers = executable.run_in_place([inputs[name] for name in compiled.program.inputs], extents)
            results: list[Any] = [
                DeviceArray(backend.device, *result, backend.dtype) for result in zip(buffers, shapes, strict=True)
            ]
            return wanted.delivered(results, {})

        remember(engine.shortcuts, key, call)
    return call({name: int(view.ptr) for name, view in views.items()})
