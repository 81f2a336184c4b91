"""Model files: safetensors, with the spec and all else as JSON in the metadata. Nothing in one is executed."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import PurePath
from typing import Annotated, Any, Literal, TypeVar

import ml_dtypes
import msgspec
import numpy as np
import safetensors.numpy

from nndsl.errors import Source, ZooError, listing
from nndsl.files import PathLike, write_atomically
from nndsl.graph.clocks import text_pair
from nndsl.graph.ir import Graph, Trend
from nndsl.graph.modules import EDITION, Bundle, link_bundle
from nndsl.graph.spec import Spec
from nndsl.graph.styles import Random
from nndsl.mapping import reading
from nndsl.runtime.delays import WeightValues, delays_of
from nndsl.runtime.fingerprints import SeenRows
from nndsl.runtime.inputs.edges import Edges, TensorSpec
from nndsl.runtime.inputs.pixels import WHITE
from nndsl.runtime.inputs.preparation import END, MATCHINGS, NEWER_FIELDS, START, Preparation, Scaling
from nndsl.runtime.tensor_files import mapped_tensors
from nndsl.syntax import tree
from nndsl.syntax.parser import parse_file
from nndsl.tensor.program import Array

FORMAT = 8
PLAIN_FORMAT = 5  # for a model that needs nothing newer, so that older versions still read it
PRETRAINED_FORMAT = 7  # the first with a tokenizer or a framing, and with weights in bfloat16
SYNAPSE_FORMAT = 8  # the first with synapses, with `within`, and with a chance or a delay for each pair
LEAST_MAPPED_BYTES = 2**26  # a smaller file is not worth holding open
PROGRESS = "#progress/"  # the prefix of a checkpoint's arrays
SEEN = "#seen"  # the key of the training rows' fingerprints
RESERVED_KEY = "__metadata__"  # by safetensors
SPARSE_PARTS = (":indices", ":indptr", ":shape")  # beside its values, a sparse weight is stored as these arrays of CSR
DELAYS = ":delays"  # and the steps of each entry, if its arrow has those
Positive = Annotated[int, msgspec.Meta(ge=1, le=2**63 - 1)]
Kind = TypeVar("Kind")
EDGE_TYPES = {np.dtype(code).name for code in "?bBhHiIqQefd"}


@dataclass(frozen=True)
class SavedProgress:
    """What an unfinished `fit` needs besides the weights. `state` is plain JSON."""

    state: Mapping[str, Any]
    arrays: Mapping[str, Array]


@dataclass(frozen=True)
class SavedModel:
    """The content of a model file."""

    spec: Spec
    weights: Mapping[str, Any]
    preparation: Preparation
    seed: int
    dtype: str | None
    edges: Edges | None = None
    codings: Mapping[str, str] = field(default_factory=dict)
    seen: SeenRows = field(default_factory=lambda: SeenRows(complete=False))
    progress: SavedProgress | None = None


def write_model(path: PathLike, saved: SavedModel) -> None:
    spec = saved.spec
    tensors = {}
    if RESERVED_KEY in saved.weights:
        raise ZooError(f"a model file cannot hold a weight called `{RESERVED_KEY}`", hint="give it another `name=`")
    for key, value in saved.weights.items():
        if isinstance(value, np.ndarray):
            tensors[key] = np.asarray(value, order="C")  # safetensors writes the memory as it lies
        else:
            parts = value.indices, value.indptr, np.array(value.shape, np.int64)
            tensors[key] = value.data
            tensors |= {key + suffix: part for suffix, part in zip(SPARSE_PARTS, parts, strict=True)}
    tensors |= {key + DELAYS: steps.data for key, steps in delays_of(saved.weights).items()}
    preparation = saved.preparation.to_json()
    format_ = max(NEWER_FIELDS.get(name, PLAIN_FORMAT) for name in preparation)
    format_ = SYNAPSE_FORMAT if _needs_synapse_format(spec) else format_
    description = {
        "format": format_,
        "edition": spec.bundle.edition,
        "prelude": spec.bundle.prelude if format_ >= SYNAPSE_FORMAT else _without_synapses(spec.bundle.prelude),
        # A file's folder stays private: only its name is kept, for error messages.
        "sources": [[PurePath(source.name).name, source.text] for source in spec.bundle.sources],
        "imports": spec.bundle.imports,
        "network": spec.network,
        "params": dict(spec.params),
        "shapes": {name: list(shape) for name, shape in spec.shapes.items()},
        "seed": saved.seed,
        "dtype": saved.dtype,
        "preparation": preparation,
        "seen_is_complete": saved.seen.complete,
    }
    if format_ >= PRETRAINED_FORMAT:
        tensors = {key: _narrowest(value) for key, value in tensors.items()}
    if saved.codings:
        description["codings"] = dict(saved.codings)
    if len(saved.seen.fingerprints):
        tensors[SEEN] = saved.seen.fingerprints
    if spec.trends:
        description["trends"] = {name: asdict(trend) for name, trend in spec.trends.items()}
    if saved.edges:
        description["edges"] = asdict(saved.edges)
    if saved.progress:
        description["progress"] = saved.progress.state
        tensors |= {PROGRESS + name: np.asarray(x, order="C") for name, x in saved.progress.arrays.items()}
    description["checksum"] = checksum(description, tensors)
    write_atomically(path, safetensors.numpy.save(tensors, {"nndsl": json.dumps(description)}))


def read_model(path: PathLike) -> SavedModel:
    """The weights of a large pretrained model stay in the file, which is mapped. All others are copied."""
    tensors, metadata = mapped_tensors(path)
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
        if fields["format"] < PRETRAINED_FORMAT or sum(x.nbytes for x in tensors.values()) < LEAST_MAPPED_BYTES:
            tensors = _copies(tensors)
        tensors |= _copies({key: x for key, x in tensors.items() if key.startswith((PROGRESS, SEEN))})
        found = typed(_migrated(fields), Description)
        spec, preparation = _opened(found)
        seen = SeenRows(tensors.pop(SEEN, None), found.seen_is_complete)
        require(seen.fingerprints.dtype == np.uint32 and seen.fingerprints.ndim == 1, "its rows have no fingerprints")
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        cause = f": {error}" if type(error) in (ValueError, msgspec.ValidationError) else ""
        raise ZooError(f"{path} is damaged: its description cannot be read{cause}") from None
    arrays = {key.removeprefix(PROGRESS): tensors.pop(key) for key in list(tensors) if key.startswith(PROGRESS)}
    progress = None if found.progress is None else SavedProgress(found.progress, arrays)
    check_complete(spec, weights := _weights(path, tensors), path)
    for key, value in weights.items():
        if value.shape != (wanted := spec.graph.weights[key].shape):
            raise ZooError(f"{path} is damaged: the weight `{key}` must have the shape {wanted}, not {value.shape}")
    if weights.delays.keys() != {c.weight for c in spec.graph.connections if c.pair_delays}:
        raise ZooError(f"{path} is damaged: its delays do not fit its arrows")
    return SavedModel(spec, weights, preparation, found.seed, found.dtype, found.edges, found.codings, seen, progress)


def read_weights(path: PathLike) -> Mapping[str, Any]:
    """The weights in any safetensors file, or in a model file."""
    tensors, metadata = mapped_tensors(path)
    return read_model(path).weights if "nndsl" in metadata else _weights(path, _copies(tensors))


def check_complete(spec: Spec, weights: Mapping[str, Any], path: PathLike) -> None:
    missing = [key for key in spec.graph.weights if key not in weights]
    unused = [key for key in weights if key not in spec.graph.weights]
    if missing or unused:
        found = {"it lacks": missing, "nothing uses its": unused}
        faults = [f"{what} {listing(keys)}" for what, keys in found.items() if keys]
        raise ZooError(f"{path} does not fit `{spec.graph.name}`: {'; '.join(faults)}")


def _needs_synapse_format(spec: Spec) -> bool:
    """Whether the spec says what an earlier version could not read."""
    arrows = spec.graph.connections
    if any(c.synapse or c.within or c.pair_delays or (isinstance(c.style, Random) and c.style.chance) for c in arrows):
        return True
    if any(c.init and c.init.term for c in arrows):
        return True
    return any(_synapses_in(source) for source in spec.bundle.sources if "synapse" in source.text)


def _synapses_in(source: Source) -> list[tree.Synapse]:
    return [node for node in parse_file(source).declarations if isinstance(node, tree.Synapse)]


@cache
def _without_synapses(prelude: str) -> str:
    for node in reversed(_synapses_in(Source("<prelude>", prelude))):
        prelude = prelude[: node.span.start] + prelude[node.span.end :]
    return prelude


def _narrowest(values: Array) -> Array:
    """In bfloat16, if that loses no bit."""
    is_exact = values.dtype == np.float32 and values.ndim > 1 and not (values.view(np.uint32) & 0xFFFF).any()
    return values.astype(ml_dtypes.bfloat16) if is_exact else values


def _copies(tensors: Mapping[str, Array]) -> dict[str, Array]:
    """Arrays that no longer need their file."""
    return {key: x.astype(np.float32 if x.dtype == ml_dtypes.bfloat16 else x.dtype) for key, x in tensors.items()}


def _weights(path: PathLike, tensors: Mapping[str, Array]) -> WeightValues:
    weights = WeightValues({key: x for key, x in tensors.items() if not key.endswith((*SPARSE_PARTS, DELAYS))})
    for key in weights:
        try:
            if key + SPARSE_PARTS[0] in tensors:
                weights[key] = _sparse(tensors[key], *(tensors[key + suffix] for suffix in SPARSE_PARTS))
            if key + DELAYS in tensors:
                weights.delays[key] = _sparse(tensors[key + DELAYS], *(tensors[key + x] for x in SPARSE_PARTS))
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
        with reading(value):
            digest.update(value.astype(value.dtype.newbyteorder("<"), copy=False).ravel().view(np.uint8).data)
    return digest.hexdigest()


class Description(msgspec.Struct, forbid_unknown_fields=True):
    """The schema of the JSON. A checksum only shows that it is as it was written, so `_opened` checks the rest."""

    format: Positive
    prelude: str
    sources: list[tuple[str, str]]
    imports: list[dict[str, int]]
    network: str | None
    params: dict[str, str]
    shapes: dict[str, Annotated[list[Positive], msgspec.Meta(min_length=1)]]
    seed: Annotated[int, msgspec.Meta(ge=0)]
    dtype: Literal["float32", "float64"] | None
    preparation: dict[str, Any]
    edition: Annotated[int, msgspec.Meta(ge=1, le=EDITION)]
    codings: dict[str, Literal["bits", "spins"]] = {}
    trends: dict[str, Trend] = {}
    edges: Edges | None = None
    progress: dict[str, Any] | None = None
    seen_is_complete: bool = False


def _migrated(fields: dict[str, Any]) -> dict[str, Any]:
    """The description of a file of any format as format 5 would have it, such that the model computes the same.

    Formats 2 to 4 and 6 to 8 only added optional fields. Format 5 changed defaults, so older files get the old ones.
    """
    if fields["format"] >= 5:
        return fields
    return fields | {"edition": 1, "preparation": {**fields["preparation"], "matching": "loose"}}


def require(condition: object, fault: str) -> None:
    if not condition:
        raise ValueError(fault)


def typed(stored: Any, kind: type[Kind]) -> Kind:
    """JSON as that type. msgspec alone would skip a dataclass's unknown fields, and take integers of any size."""

    def check(given: Any, found: Any) -> None:
        if isinstance(given, dict):
            require(given.keys() <= found.keys(), "a field is unknown")
            for name in given.keys() - {"seed"}:  # which may have any size
                check(given[name], found[name])
        elif isinstance(given, list | tuple):
            for pair in zip(given, found, strict=True):
                check(*pair)
        require(not isinstance(given, int) or abs(given) < 2**63, "a number is too large")

    converted = msgspec.convert(stored, kind)
    check(stored, msgspec.to_builtins(converted))
    return converted


def _opened(found: Description) -> tuple[Spec, Preparation]:
    """Raises `ValueError` if the parts of a description do not fit one another."""
    files = range(len(found.sources))
    require(all(number in files for imports in found.imports for number in imports.values()), "an import is missing")
    bundle = Bundle(found.prelude, [Source(*entry) for entry in found.sources], found.imports, found.edition)
    spec = Spec(bundle, link_bundle(bundle), found.network, found.params, found.shapes, found.trends)
    require(all(layer.shape for layer in spec.graph.layers.values()), "a layer has no shape")
    require(found.codings.keys() <= spec.graph.layers.keys(), "a coding fits no layer")
    preparation = typed(found.preparation | {"scaling": {}}, Preparation)
    for name, pair in msgspec.convert(found.preparation["scaling"], dict[str, tuple[Any, Any]]).items():
        preparation.scaling[name] = Scaling(*map(np.array, pair))
    _check_trends(spec.graph, found.trends)
    _check_preparation(spec.graph, preparation)
    if found.edges:
        _check_edges(spec.graph, found.edges)
    return spec, preparation


def _check_trends(graph: Graph, trends: dict[str, Trend]) -> None:
    for name, trend in trends.items():
        layer = graph.layers[name]
        fits = layer.is_input and layer.per_step and layer.cell.encoding != "tokens" and None not in (layer.shape or ())
        require(fits and len(trend.steps) == len(trend.offsets) == math.prod(layer.sizes), "a trend fits no input")
    require(all(x.ahead == 1 for x in graph.outputs if x.target and x.target.layer in trends), "a trend fits no output")


def _check_preparation(graph: Graph, preparation: Preparation) -> None:
    require(preparation.matching in MATCHINGS, "its way of matching names is unknown")
    require(preparation.sample_rate is None or 0 < preparation.sample_rate < 2**31, "its sample rate is out of range")
    require(set(preparation.whites.values()) <= {1, WHITE}, "its white is neither 1 nor 255")
    for name, scaling in preparation.scaling.items():
        shape = graph.layers[name].shape or ()
        for part in (scaling.centre, scaling.spread):
            require(part.dtype.kind in "iuf", "a scaling is not made of numbers")
            sizes = zip(part.shape[::-1], shape[::-1], strict=False)
            fits = all(size == 1 or wanted in (None, size) for size, wanted in sizes)
            require(fits and part.ndim <= len(shape) and part.size, f"the scaling of `{name}` does not fit it")
    require(tuple(preparation.texts) in ((), text_pair(graph)), "its texts are not those of its inputs")
    for is_target, (name, text) in enumerate(preparation.texts.items()):
        fits = graph.layers[name].shape == (len(text.vocabulary),) == (len(set(text.vocabulary)),) and text.longest > 0
        require(
            fits and ({START, END} <= set(text.vocabulary) or not is_target), f"the texts of `{name}` do not fit it"
        )
    shapes = [layer.shape or () for layer in graph.inputs]
    if tokenizer := preparation.tokenizer:
        fits = [layer.cell.encoding for layer in graph.inputs] == ["tokens"] and (tokenizer.longest or 1) > 0
        tokens = (*tokenizer.ends, tokenizer.start or 0)
        require(fits and all(0 <= token < (shapes[0][0] or 0) for token in tokens), "its tokenizer fits no input")
    if framing := preparation.framing:
        fits = len(shapes) == 1 and len(shapes[0]) == 3 and shapes[0][0] in (1, 3) and None not in shapes[0]
        require(fits and framing.covers(*graph.inputs[0].sizes[1:]), "its framing of photos fits no input")
    for name, classes in preparation.classes.items():
        units = (graph.layers[name].shape or (None,))[0]  # the other sizes may be open
        require(len(classes) == max(2, units or 0), f"`{name}` has another number of classes")


def _check_edges(graph: Graph, edges: Edges) -> None:
    for side in (edges.inputs, edges.outputs):
        require(side and len({edge.name for edge in side}) == len(side), "its edges have no names of their own")
    for edge in (*edges.inputs, *edges.outputs):
        require(edge.dtype in EDGE_TYPES, f"`{edge.name}` has an unknown dtype")
        is_order = sorted(edge.axes) == list(range(len(edge.shape)))
        require(is_order and edge.has_batch + edge.has_time <= len(edge.axes), f"`{edge.name}` has the wrong axes")
        require(all(size is None or size >= 0 for size in edge.shape), f"`{edge.name}` has a size below 0")
        if edge.pixels:
            fits = edge.rest and not edge.has_time and len(edge.pixels.mean) in (1, edge.rest[0], edge.rest[-1])
            require(fits and edge.dtype.startswith("float"), f"the scaling of `{edge.name}` does not fit it")
    fed = [name for edge in edges.inputs for name in edge.layers]
    require(sorted(fed) == sorted(layer.name for layer in graph.inputs), "its edges do not feed each input once")
    read = {name for edge in edges.outputs for name in edge.layers}
    require(all(edge.layers for edge in edges.outputs), "an edge reads no output")
    require(read == {layer.name for layer in graph.results}, "its edges do not read its outputs")
    for edge in (edge for edge in edges.inputs if edge.layers):
        _check_picks(edge, math.prod(edge.rest), _units(graph, edge))
    for edge in edges.outputs:
        _check_picks(edge, _units(graph, edge), math.prod(edge.rest))


def _units(graph: Graph, edge: TensorSpec) -> int:
    layers = [graph.layers[name] for name in edge.layers]
    require(all(None not in (layer.shape or ()) for layer in layers), f"`{edge.name}` meets a layer with an open size")
    return sum(1 if layer.is_input and layer.cell.encoding == "tokens" else math.prod(layer.sizes) for layer in layers)


def _check_picks(edge: TensorSpec, offered: int, wanted: int) -> None:
    is_within = all(0 <= place < offered for place in edge.index or ())
    given = offered if edge.index is None else len(edge.index)
    require(is_within and given == wanted, f"`{edge.name}` does not fit its layers")
