"""The module system: follows a spec's imports, and builds each file's symbol tables on top of the prelude's."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache
from importlib.resources import files
from pathlib import Path

from nndsl.errors import Source, Span, ZooError, located, suggestion
from nndsl.files import file_errors
from nndsl.graph.expressions import BUILTINS, Builtin
from nndsl.syntax import tree
from nndsl.syntax.parser import LARGEST_SOURCE, decoded, parse_file

DEEPEST_IMPORT = 32
MOST_FILES = 256
EDITION = 2
"""The language's edition, which a model file records so that its spec keeps the meaning that it was trained with.

Edition 1 differs in these ways:
- `training`, `time`, `unit` and `units` may stand in a layer's arguments.
- A layer declared `[n]` keeps the shape of an `[n, 1]` that an `identity` gives it.
- `query=` on a cell's `feed` line is ignored.
- `hidden[1,024]` is two sizes, and `dropout(0,5)` two arguments.
- Its saved weights may be NaN or infinite.
- The coding of patterns, as 0 and 1 or as -1 and +1, is judged on the whole array of each call.
- The mean of a threshold on a draw, such as `uniform() < p`, is that threshold on the draw's mean.
- A call settles random units that learn by `cd` for all the `steps` of the `settle` line, and not for one sweep.
"""


@dataclass(frozen=True, eq=False)
class Declaration:
    """A declaration, with the file in which its names are looked up."""

    node: tree.Function | tree.Cell | tree.Synapse | tree.Network
    module: Module

    @property
    def name(self) -> str:
        return self.node.name.text

    @property
    def parameters(self) -> list[str]:
        return [parameter.name.text for parameter in self.node.parameters]

    def at_use(self, error: ZooError, use: Span) -> ZooError:
        """Moves an error from inside the prelude, which the user never wrote, to the place that uses this."""
        if self.module.is_prelude and error.span and error.span.source is self.module.source:
            return type(error)(f"in `{self.name}`, {error.message}", use, error.hint)
        return error


@dataclass(frozen=True, eq=False)
class Module:
    """A file and its symbol tables. `kinds` are cells and networks. Each table's first map is what it exports."""

    source: Source
    file: tree.File
    functions: ChainMap[str, Declaration | Builtin]
    kinds: ChainMap[str, Declaration]
    synapses: ChainMap[str, Declaration]
    edition: int = EDITION
    is_prelude: bool = False


@dataclass(frozen=True)
class Bundle:
    """Every text that a spec is made of, so that it means the same anywhere. File 0 is the spec itself.

    `imports[i]` maps each path written in file `i` to the number of that file.
    """

    prelude: str
    sources: list[Source] = field(default_factory=list)
    imports: list[dict[str, int]] = field(default_factory=list)
    edition: int = EDITION


def standard_prelude() -> str:
    return files("nndsl.graph").joinpath("prelude.zoo").read_text(encoding="utf-8")


def read_source(path: Path) -> Source:
    if path.suffix.lower() == ".safetensors":
        raise ZooError(f"{path} is a model file, and a spec is wanted here", hint="`nndsl.load_model` opens it")
    with file_errors("read", path), path.open("rb") as file:
        return decoded(str(path), file.read(LARGEST_SOURCE + 1))


def load_bundle(source: Source, path: Path | None) -> tuple[Bundle, Module]:
    """Reads all that `source` imports: relative to `path`, or to the working folder if it has none."""
    bundle = Bundle(standard_prelude(), [source], [{}])
    paths = [path or Path("<text>")]
    numbers = {paths[0].resolve(): 0}

    def find(importer: int, statement: tree.Import) -> int:
        found = paths[importer].parent / statement.path
        with located(statement.span):
            identity = _resolve_import(found)
            if identity not in numbers:
                if len(paths) == MOST_FILES:
                    raise ZooError(f"a spec is limited to {MOST_FILES} files", hint="merge some of them")
                numbers[identity] = len(paths)
                paths.append(found)
                bundle.sources.append(read_source(found))
                bundle.imports.append({})
        return bundle.imports[importer].setdefault(statement.path, numbers[identity])

    return bundle, _link(bundle, find)


def _resolve_import(path: Path) -> Path:
    with file_errors("import", path):
        if path.is_file():
            return path.resolve()
        neighbours = sorted(other.name for other in path.parent.glob("*.zoo")) if path.parent.is_dir() else []
    hint = suggestion(path.name, neighbours) or "a path starts from the folder of the file that imports it"
    raise ZooError(f"cannot import {path}: there is no such file", hint=hint)


def link_bundle(bundle: Bundle) -> Module:
    """Links a bundle that was gathered before, without reading any file."""
    return _link(bundle, lambda importer, statement: bundle.imports[importer][statement.path])


def _link(bundle: Bundle, find: Callable[[int, tree.Import], int]) -> Module:
    """Parses file 0 and, depth first, what it imports. `find` gives the number of an imported file."""
    prelude = _prelude(bundle.prelude, bundle.edition)
    modules: dict[int, Module] = {}

    def load(number: int, importers: tuple[int, ...]) -> Module:
        source = bundle.sources[number]
        tables = prelude.functions.new_child(), prelude.kinds.new_child(), prelude.synapses.new_child()
        module = Module(source, parse_file(source), *tables, bundle.edition)
        _declare(module)
        for statement in module.file.declarations:
            if isinstance(statement, tree.Import):
                other = find(number, statement)
                if other in (*importers, number):
                    hint = "move what they share into a file of its own"
                    raise ZooError(f"importing {statement.path} leads back to this file", statement.span, hint)
                if len(importers) == DEEPEST_IMPORT:
                    hint = "import the deeper files from the main one"
                    raise ZooError(f"imports are limited to a depth of {DEEPEST_IMPORT}", statement.span, hint)
                if other not in modules:
                    modules[other] = load(other, (*importers, number))
                _import_names(module, modules[other], statement)
        return module

    return load(0, ())


@cache
def _prelude(text: str, edition: int) -> Module:
    source = Source("<prelude>", text)
    functions = ChainMap[str, Declaration | Builtin]({}, dict(BUILTINS))
    module = Module(source, parse_file(source), functions, ChainMap(), ChainMap(), edition, is_prelude=True)
    _declare(module)
    return module


def _declare(module: Module) -> None:
    for node in module.file.declarations:
        if not isinstance(node, tree.Import) and (earlier := _register(module, Declaration(node, module))):
            hint = f"the first is on line {earlier.node.span.line}"
            raise ZooError(f"`{earlier.name}` is declared twice", node.name.span, hint)


def _import_names(module: Module, imported: Module, statement: tree.Import) -> None:
    """A module's own declaration shadows an imported one, but two imported ones may not clash."""
    tables: list[Mapping[str, Declaration | Builtin]] = [imported.functions.maps[0], imported.kinds.maps[0]]
    tables.append(imported.synapses.maps[0])
    for declared in (entry for table in tables for entry in table.values() if isinstance(entry, Declaration)):
        earlier = _register(module, declared)
        if earlier and earlier.module is not module:
            files_named = f"{earlier.module.source.name} and {declared.module.source.name}"
            raise ZooError(f"`{declared.name}` is declared in both {files_named}", statement.span, "rename one")


def _register(module: Module, declared: Declaration) -> Declaration | None:
    """Enters a declaration in its table. If another already has its name, returns that one instead."""
    kinds = module.synapses if isinstance(declared.node, tree.Synapse) else module.kinds
    table = module.functions if isinstance(declared.node, tree.Function) else kinds
    earlier = table.maps[0].setdefault(declared.name, declared)
    return earlier if isinstance(earlier, Declaration) and earlier is not declared else None
