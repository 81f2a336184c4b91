"""The tensors of a safetensors file, as views of its memory map."""

import json
import math
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors

from nndsl.errors import ZooError
from nndsl.files import ONNX_HINT, PathLike, file_errors
from nndsl.mapping import MappedFile
from nndsl.tensor.program import Array

DTYPES = {
    "BOOL": "?",
    "C64": "<c8",
    "BF16": ml_dtypes.bfloat16,
    "F8_E4M3": ml_dtypes.float8_e4m3fn,
    "F8_E4M3FNUZ": ml_dtypes.float8_e4m3fnuz,
    "F8_E5M2": ml_dtypes.float8_e5m2,
    "F8_E5M2FNUZ": ml_dtypes.float8_e5m2fnuz,
    "F8_E8M0": ml_dtypes.float8_e8m0fnu,
    **{f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (1, 2, 4, 8)},
    **{f"F{8 * size}": f"<f{size}" for size in (2, 4, 8)},
}  # by their names in safetensors
LENGTH_BYTES = 8  # a file starts with the length of its JSON header


def mapped_tensors(path: PathLike) -> tuple[dict[str, Array], dict[str, str]]:
    """Read-only arrays, and the metadata. Floats of 8 bits come as float32 copies, which hold each value exactly.

    The library checks the file, but its own arrays would be copies. All is read from the one map, since a
    checkpoint may be replaced between two openings.
    """
    try:
        with file_errors("read", path), Path(path).open("rb"), safetensors.safe_open(path, "numpy"):
            file = MappedFile.of(Path(path))
    except safetensors.SafetensorError as error:
        hint = ONNX_HINT if Path(path).suffix.lower() == ".onnx" else None
        raise ZooError(f"{path} is not a whole safetensors file of NumPy types: {error}", hint=hint) from None
    start = LENGTH_BYTES + int.from_bytes(file[:LENGTH_BYTES], "little")
    header = json.loads(file[LENGTH_BYTES:start])
    metadata = header.pop("__metadata__", None) or {}
    tensors = {}
    for key in sorted(header):
        kind, shape, (offset, _) = (header[key][field] for field in ("dtype", "shape", "data_offsets"))
        if kind not in DTYPES:
            raise ZooError(f"`{key}` in {path} has the type {kind}", hint="save it with 8 bits or more")
        tensor = np.frombuffer(file, DTYPES[kind], math.prod(shape), start + offset).reshape(shape)
        tensors[key] = tensor.astype(np.float32) if kind.startswith("F8") else tensor
    return tensors, metadata
