"""Model files: safetensors, with the spec and all else as JSON in the metadata. Nothing in one is executed."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path, PurePath
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from nndsl.errors import ZooError, listing
from nndsl.files import ONNX_HINT, PathLike, explained, write_whole
from nndsl.graph.spec import Spec
from nndsl.runtime.description import described, migrated
from nndsl.runtime.edges import Edges
from nndsl.runtime.preparation import Preparation
from nndsl.runtime.seen import SeenRows
from nndsl.runtime.structure import require
from nndsl.tensor.program import Array

FORMAT = 5
PROGRESS = "#progress/"
SEEN = "#seen"
RESERVED_KEY = "__metadata__"  # by safetensors
SPARSE_PARTS = (":indices", ":indptr", ":shape")
NARROW_FLOATS = {
    "BF16": "bfloat16",
    "F8_E4M3": "float8_e4m3fn",
    "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2": "float8_e5m2",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
    "F8_E8M0": "float8_e8m0fnu",
}
"""The names in ml_dtypes, by those in safetensors."""


@dataclass(frozen=True)
class Progress:
    """What an unfinished `fit` needs besides the weights. `state` is plain JSON."""

    state: Mapping[str, Any]
    arrays: Mapping[str, Array]


@dataclass(frozen=True)
class Saved:
    spec: Spec
    weights: Mapping[str, Any]
    preparation: Preparation
    seed: int
    dtype: str | None
    edges: Edges | None = None
    progress: Progress | None = None
    codings: Mapping[str, str] = field(default_factory=dict)
    seen: SeenRows = field(default_factory=lambda: SeenRows(complete=False))


def write_model(path: PathLike, saved: Saved) -> None:
    spec, tensors = saved.spec, {}
    if RESERVED_KEY in saved.weights:
        raise ZooError(f"a model file cannot hold a weight called `{RESERVED_KEY}`", hint="give it another `name=`")
    for key, value in saved.weights.items():
        if isinstance(value, np.ndarray):
            tensors[key] = np.asarray(value, order="C")  # safetensors writes the memory as it lies
        else:
            parts = value.indices.astype(np.int64), value.indptr.astype(np.int64), np.array(value.shape, np.int64)
            tensors |= {key: value.data} | {
                key + suffix: part for suffix, part in zip(SPARSE_PARTS, parts, strict=True)
            }
    description = {
        "format": FORMAT,
        "edition": spec.bundle.edition,
        "prelude": spec.bundle.prelude,
        # A file's folder stays private: only its name is kept, for error messages.
        "sources": [[PurePath(source.name).name, source.text] for source in spec.bundle.sources],
        "imports": spec.bundle.imports,
        "network": spec.network,
        "params": dict(spec.params),
        "shapes": {name: list(shape) for name, shape in spec.shapes.items()},
        "seed": saved.seed,
        "dtype": saved.dtype,
        "preparation": saved.preparation.to_json(),
        "seen_is_complete": saved.seen.complete,
    }
    if saved.codings:
        description["codings"] = dict(saved.codings)
    if len(saved.seen.fingerprints):
        tensors[SEEN] = saved.seen.fingerprints
    if spec.trends:
        description["trends"] = {name: asdict(trend) for name, trend in spec.trends.items()}
    if saved.edges:
        description["edges"] = saved.edges.to_json()
    if saved.progress:
        description["progress"] = saved.progress.state
        tensors |= {PROGRESS + name: np.asarray(x, order="C") for name, x in saved.progress.arrays.items()}
    description["checksum"] = checksum(description, tensors)
    write_whole(path, safetensors.numpy.save(tensors, {"nndsl": json.dumps(description)}))


def read_model(path: PathLike) -> Saved:
    tensors, metadata = _read(path)
    if "nndsl" not in metadata:
        hint = "load them into a compiled spec: `model.load_weights(path)`, or `nndsl run SPEC --weights FILE`"
        raise ZooError(f"{path} holds weights, but no model", hint=hint)
    try:
        fields = json.loads(metadata["nndsl"])
        if fields["format"] > FORMAT:
            message = f"{path} has format {fields['format']}, and this version reads up to {FORMAT}"
            raise ZooError(message, hint="upgrade nndsl")
        if fields.pop("checksum") != checksum(fields, tensors):
            raise ZooError(f"{path} is damaged: its content does not match its checksum")
        found, spec, preparation = described(migrated(fields))
        seen = SeenRows(tensors.pop(SEEN, None), found.seen_is_complete)
        require(seen.fingerprints.dtype == np.uint32 and seen.fingerprints.ndim == 1, "its rows have no fingerprints")
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        cause = f": {error}" if type(error) is ValueError else ""
        raise ZooError(f"{path} is damaged: its description cannot be read{cause}") from None
    arrays = {key.removeprefix(PROGRESS): tensors.pop(key) for key in list(tensors) if key.startswith(PROGRESS)}
    progress = None if found.progress is None else Progress(found.progress, arrays)
    check_complete(spec, weights := _weights(path, tensors), path)
    for key, value in weights.items():
        if value.shape != (wanted := spec.graph.weights[key].shape):
            raise ZooError(f"{path} is damaged: the weight `{key}` must have the shape {wanted}, not {value.shape}")
    return Saved(spec, weights, preparation, found.seed, found.dtype, found.edges, progress, found.codings, seen)


def read_weights(path: PathLike) -> Mapping[str, Any]:
    """The weights in any safetensors file, or in a model file."""
    tensors, metadata = _read(path)
    return read_model(path).weights if "nndsl" in metadata else _weights(path, tensors)


def check_complete(spec: Spec, weights: Mapping[str, Any], path: PathLike) -> None:
    missing = [key for key in spec.graph.weights if key not in weights]
    unused = [key for key in weights if key not in spec.graph.weights]
    if missing or unused:
        found = {"it lacks": missing, "nothing uses its": unused}
        faults = [f"{what} {listing(keys)}" for what, keys in found.items() if keys]
        raise ZooError(f"{path} does not fit `{spec.graph.name}`: {'; '.join(faults)}")


def _read(path: PathLike) -> tuple[dict[str, Array], dict[str, str]]:
    try:
        with explained("read", path), Path(path).open("rb"), safetensors.safe_open(path, "numpy") as file:
            types = {key: file.get_slice(key).get_dtype() for key in file.keys()}  # noqa: SIM118
            for key, kind in types.items():
                if kind.startswith(("F4", "F6_", "F8_")) and kind not in NARROW_FLOATS:
                    raise ZooError(f"`{key}` in {path} has the type {kind}", hint="save it with 8 bits or more")
            wide = _widened(path) if NARROW_FLOATS.keys() & set(types.values()) else {}
            return {key: wide[key] if key in wide else file.get_tensor(key) for key in types}, file.metadata() or {}
    except (safetensors.SafetensorError, TypeError) as error:
        hint = ONNX_HINT if Path(path).suffix.lower() == ".onnx" else None
        raise ZooError(f"{path} is not a whole safetensors file of NumPy types: {error}", hint=hint) from None


def _widened(path: PathLike) -> dict[str, Array]:
    """The tensors of the float types that NumPy lacks, as float32, which holds each of their values exactly."""
    import ml_dtypes

    return {
        key: np.frombuffer(tensor["data"], getattr(ml_dtypes, name)).astype(np.float32).reshape(tensor["shape"])
        for key, tensor in safetensors.deserialize(Path(path).read_bytes())
        if (name := NARROW_FLOATS.get(tensor["dtype"]))
    }


def _weights(path: PathLike, tensors: Mapping[str, Array]) -> dict[str, Any]:
    weights: dict[str, Any] = {key: value for key, value in tensors.items() if not key.endswith(SPARSE_PARTS)}
    for key in weights:
        if key + SPARSE_PARTS[0] in tensors:
            try:
                weights[key] = _sparse(tensors[key], *(tensors[key + suffix] for suffix in SPARSE_PARTS))
            except (ValueError, KeyError, TypeError, OverflowError) as error:
                raise ZooError(f"the sparse weight `{key}` in {path} is damaged: {error}") from None
    return weights


def _sparse(values: Array, indices: Array, starts: Array, shape: Array) -> Any:
    """SciPy's own check lets some starts pass that make its native code write out of bounds."""
    from scipy.sparse import csr_array

    require(all(part.ndim == 1 and part.dtype.kind in "iu" for part in (indices, starts, shape)), "it has no places")
    rows, columns = shape.tolist()
    require(values.shape == indices.shape and len(starts) == rows + 1 > 0, "its parts differ in size")
    require(starts[0] == 0 and starts[-1] == len(values) and (starts[:-1] <= starts[1:]).all(), "its rows overlap")
    require(((indices >= 0) & (indices < columns)).all(), "it points outside its layer")
    return csr_array((values.astype(np.promote_types(values.dtype, np.float32)), indices, starts), (rows, columns))


def checksum(description: Mapping[str, Any], tensors: Mapping[str, Array]) -> str:
    digest = hashlib.sha256(json.dumps(description, sort_keys=True).encode())
    for key, value in sorted(tensors.items()):
        digest.update(json.dumps([key, value.dtype.name, value.shape]).encode())
        digest.update(value.astype(value.dtype.newbyteorder("<"), copy=False).ravel().view(np.uint8).data)
    return digest.hexdigest()
