"""A call on arrays that are on the GPU. They are never copied, so only their shapes can be checked."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import Any, cast

import numpy as np

from nndsl.errors import ZooError
from nndsl.lower import programs
from nndsl.lower.forward import Mode
from nndsl.runtime.engine import Engine, memoized
from nndsl.runtime.fetches import fetches_for
from nndsl.runtime.inputs.batch import data_for_inputs, open_sizes, timed_batch
from nndsl.runtime.inputs.preparation import Scaling

DLPACK_CUDA = 2  # kDLCUDA in dlpack.h
ON_THE_HOST = "give NumPy arrays"


def is_on_device(x: Any) -> bool:
    if getattr(x, "is_cuda", None) is True:  # PyTorch, whose DLPack query takes a tenth of a small call
        return True
    if hasattr(x, "__dlpack_device__"):
        return bool(x.__dlpack_device__()[0] == DLPACK_CUDA)
    return any(map(is_on_device, x.values())) if isinstance(x, Mapping) else hasattr(x, "__cuda_array_interface__")


def call_on_device(
    engine: Engine, scaling: Mapping[str, Scaling], x: Any, lengths: object, read: str | Sequence[str] | None
) -> Any:
    backend = cast(Any, engine.backend)
    inputs = engine.graph.inputs
    if "arrays" not in backend.options:
        raise ZooError("the data is on the GPU", hint=f"{ON_THE_HOST}, or add `arrays` to NNDSL_CUDA")
    given = x if not hasattr(x, "shape") and isinstance(x, Mapping) else {inputs[0].name if inputs else "": x}
    arrays = _arrays()
    with backend.device as gpu:
        views = {}
        key = [repr(read)]
        for name, array in given.items():
            view = views[name] = arrays.borrowed(gpu, array, name)
            key += name, view.shape, view.strides, view.dtype, view.device_id
        if lengths is not None or scaling or (call := engine.fast_paths.get(tuple(key))) is None:
            call = _call_for(engine, scaling, views, lengths, read)
            memoized(engine.fast_paths, tuple(key), lambda: call)
        return call(views)


@cache
def _arrays() -> Any:
    """Imported late, since it needs the CUDA packages."""
    return import_module("nndsl.backends.cuda.driver.dlpack")


def _call_for(
    engine: Engine,
    scaling: Mapping[str, Scaling],
    views: Mapping[str, Any],
    lengths: object,
    read: str | Sequence[str] | None,
) -> Callable[[Mapping[str, Any]], Any]:
    """Checks the arrays' shapes and compiles, once. Gives the function that later calls with such arrays take."""
    graph = engine.graph
    backend = cast(Any, engine.backend)
    arrays = _arrays()
    is_coded = any(layer.cell.encoding in ("tokens", "index") for layer in graph.inputs)
    if lengths is not None or scaling or graph.groups or is_coded or len(graph.clocks) > 1:
        message = "data on the GPU goes with no lengths, tokens, indexes, scaled columns, second clock or settling"
        raise ZooError(message, hint=ON_THE_HOST)
    for name, view in views.items():
        arrays.check_usable(view, backend.dtype, name)
    blanks = {name: np.broadcast_to(0.0, view.shape) for name, view in views.items()}
    data = data_for_inputs(graph, blanks, "a call on the GPU takes data")
    layout = engine.sized(open_sizes(graph, data))
    extents = timed_batch(layout.graph, data, {}, None, backend.dtype).extents
    wanted = fetches_for(layout.graph, data, read)
    if wanted.key_clocks:
        raise ZooError("the weights of an attention cannot be read for data on the GPU", hint=ON_THE_HOST)
    if not extents.batch:
        raise ZooError("the data has no rows")
    compiled = engine.compiled(programs.inference, layout, Mode(), wanted.values)
    shapes = [output.full_shape(extents) for output in compiled.program.outputs.values()]
    run = cast(Any, compiled.executable).in_place(extents)
    names = list(compiled.program.inputs)

    def call(views: Mapping[str, Any]) -> Any:
        seeds = engine.fresh_seeds(compiled.program)
        buffers = run([np.array(seeds[name]) if name in seeds else views[name].ptr for name in names])
        results = [arrays.DeviceArray(backend.device, *x, backend.dtype) for x in zip(buffers, shapes, strict=True)]
        backend.device.wait()
        return wanted.delivered(results, {}) if wanted.as_dict else results[0]

    return call
