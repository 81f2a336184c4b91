"""Exports a model as a library that needs no Python: the CPU back end's own kernels and jobs, for any `Target`.

`interface` decides what the library takes and gives, and `entry_points` emits its C functions. `platforms` and
`linking` make the file, and `wrappers` the header or the ES module beside it.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path

from nndsl.errors import ZooError, listing
from nndsl.files import PathLike, check_writable, file_errors, write_atomically
from nndsl.library import wrappers
from nndsl.library.entry_points import FUNCTIONS, Library
from nndsl.library.interface import interface_of
from nndsl.library.linking import check_linker, linked
from nndsl.library.platforms import SUFFIXES, target_for
from nndsl.lower.randomness import SEED
from nndsl.passes.quantization import Precision
from nndsl.runtime.state import ModelState

LARGEST_WEIGHTS = 2**28
"""A GB of float32. Code reaches its data by offsets of 32 bits."""


def export(
    model: ModelState,
    path: PathLike,
    platform: str | None,
    cpu: str | None,
    steps: int | None,
    read: str | Sequence[str] | None,
    shapes: Mapping[str, tuple[int, ...]],
    precision: Precision,
) -> list[Path]:
    """Gives the files that it has written."""
    with file_errors("write", path):
        file = Path(path)
    suffix = file.suffix.lower()
    if suffix not in SUFFIXES:
        raise ZooError(f"cannot write a library to {file}", hint=f"end the file's name with one of {listing(SUFFIXES)}")
    prefix = wrappers.identifier(file.stem)
    if not prefix[:1].isalpha():
        hint = "start the file's name with a letter from A to Z"
        raise ZooError(f"`{file.stem}` cannot be the start of a C function's name", hint=hint)
    target = target_for(suffix, platform, cpu)
    check_linker(suffix)
    check_writable(file)
    sources = [file.with_name(file.stem + ending) for ending in ((".mjs", ".d.mts") if suffix == ".wasm" else (".h",))]
    for source in sources:
        _check_replaceable(source)

    engine = model.engine
    if (count := sum(map(engine.weights.layout.entry_count, engine.weights))) > LARGEST_WEIGHTS:
        raise ZooError(f"a library can hold {LARGEST_WEIGHTS:,} weights, and this model has {count:,}")
    interface = interface_of(model, shapes, read, steps)
    library = Library(interface, target, precision, engine.weights.store.read, engine.seeds("call", 0)[SEED])
    rate = model.preparation.sample_rate
    optional = {"STATE_SIZE": library.state_size, "MOST_STEPS": library.most_steps, "SAMPLE_RATE": rate}
    constants = {name: value for name, value in optional.items() if value}
    if suffix == ".wasm":
        texts = [wrappers.es_module(library, prefix, constants, file.name), wrappers.es_types(library, constants)]
    else:
        texts = [wrappers.c_header(library, prefix, constants)]
    made = linked(library.object_code(prefix), file, prefix, [f"{prefix}_{function}" for function in FUNCTIONS])
    contents = {file if ending == suffix else file.with_suffix(ending): code for ending, code in made.items()}
    _check_neighbours(file, sources[0], texts[0], made)
    contents |= {source: text.encode() for source, text in zip(sources, texts, strict=True)}
    for destination, content in contents.items():
        write_atomically(destination, content)
    return list(contents)


def _check_replaceable(source: Path) -> None:
    """The user named only the library, and may have a file of their own with the header's name."""
    check_writable(source)
    with file_errors("read", source):
        if source.exists() and not source.read_bytes().startswith(wrappers.BANNER.strip().encode()):
            hint = "move it, or give the library another name"
            raise ZooError(f"{source} is in the way, and was not written by nndsl", hint=hint)


def _check_neighbours(file: Path, header: Path, text: str, made: Mapping[str, bytes]) -> None:
    """Libraries of one stem share a header, and with the wrong size of state one would write past its memory."""
    hint = "delete it, or write this library to another folder"
    imports = file.with_suffix(".lib")
    with file_errors("read", header):
        if ".lib" in made and imports.exists() and imports.read_bytes() != made[".lib"]:
            raise ZooError(f"{imports} is in the way of the DLL's import library", hint=hint)
        if header.suffix == ".h" and header.exists() and header.read_text(encoding="utf-8", errors="replace") != text:
            for other in (file.with_suffix(suffix) for suffix in SUFFIXES if suffix not in (*made, ".wasm")):
                if other.exists():
                    raise ZooError(f"{other} would no longer fit {header}, which this library needs too", hint=hint)
