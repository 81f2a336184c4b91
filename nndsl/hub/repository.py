"""A model's files, in a folder or on the Hugging Face hub. Only JSON, text and safetensors are ever read."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import msgspec

from nndsl.errors import ZooError, listing
from nndsl.files import PathLike, file_errors, read_text
from nndsl.hub import download
from nndsl.runtime.tensor_files import mapped_tensors
from nndsl.tensor.program import Array

WEIGHTS = "model.safetensors"
SHARDS = "model.safetensors.index.json"
CONFIG = "config.json"
SMALL_FILES = [
    *(
        f"{kind}config.json"
        for kind in ("", "generation_", "preprocessor_", "sentence_bert_", "tokenizer_", "*Pooling/")
    ),
    *(
        SHARDS,
        "config_sentence_transformers.json",
        "modules.json",
        "tokenizer.json",
        "vocab.txt",
        "added_tokens.json",
        "special_tokens_map.json",
        "chat_template.jinja",
    ),
]
REQUIRED: Any = object()
Value = TypeVar("Value")


@dataclass(frozen=True)
class Settings:
    """A JSON object, whose values are checked as they are asked for. A `null` counts as left out."""

    values: Mapping[str, Any]
    file: str

    def get(self, name: str, kind: Any, default: Any = REQUIRED) -> Any:
        if self.values.get(name) is None:
            if default is REQUIRED:
                raise ZooError(f"{self.file} lacks `{name}`")
            return default
        try:
            return msgspec.convert(self.values[name], kind)
        except msgspec.ValidationError as error:
            raise ZooError(f"`{name}` in {self.file} cannot be read: {error}") from None

    def size(self, name: str, default: int = REQUIRED) -> int:
        if (size := self.get(name, int, default)) < 1:
            raise ZooError(f"`{name}` in {self.file} must be at least 1, not {size}")
        return int(size)

    def positive(self, name: str, default: float = REQUIRED) -> float:
        if not 0 < (number := self.get(name, float, default)) < math.inf:
            raise ZooError(f"`{name}` in {self.file} must be above 0, not {number}")
        return float(number)

    def part(self, name: str) -> "Settings":
        return Settings(self.get(name, dict[str, Any], {}), self.file)

    def choice(self, name: str, choices: Mapping[Any, Value], default: object = REQUIRED) -> Value:
        """What `choices` makes of a setting. Any other value is refused by name."""
        if (given := self.get(name, str | int, default)) not in choices:
            raise self.unsupported(name, f"choose from {listing(map(str, choices))}")
        return choices[given]

    def require(self, **usual: object) -> None:
        """Refuses these settings unless they are left out or as usual, since any other value changes the result."""
        for name, value in usual.items():
            if self.values.get(name) not in (None, value):
                raise self.unsupported(name, None if value is None else f"only {json.dumps(value)} is")

    def unsupported(self, name: str, hint: str | None = None) -> ZooError:
        return ZooError(
            f"{self.file} has `{name}`: {json.dumps(self.values.get(name))}, which is not supported", hint=hint
        )


class Repository:
    """A folder, if there is one of this name, and else a model of the hub, whose files go to the hub's own cache.

    The weights are downloaded only when they are asked for.
    """

    def __init__(self, name: PathLike, revision: str | None = None) -> None:
        with file_errors("read", name):
            self._is_local = Path(name).is_dir()
            is_path = not isinstance(name, str) or Path(name).exists()
        self.name = str(name)
        if is_path and not self._is_local:
            raise ZooError(f"{name} is not a folder", hint=f"name the folder that holds {CONFIG}")
        if self._is_local and revision:
            raise ZooError(f"{name} is a folder, so it has no revisions")
        self._folder = Path(name) if self._is_local else download.snapshot(self.name, revision, SMALL_FILES)
        self.config = config = self.settings(CONFIG, is_required=True)
        # timm names one model, and transformers lists its classes.
        self.architecture: str = config.get("architecture", str, "") or "+".join(config.get("architectures", list[str]))

    def file(self, name: str) -> Path | None:
        """None if the model has no such file."""
        self._check_inside(name)
        with file_errors("read", path := self._folder / name):
            return path if path.is_file() else None

    def json(self, name: str) -> Any:
        """None if the model has no such file."""
        try:
            return json.loads(read_text(path)) if (path := self.file(name)) else None
        except (ValueError, RecursionError) as error:
            raise ZooError(f"{self.name}/{name} is not JSON: {error}") from None

    def settings(self, name: str, is_required: bool = False) -> Settings:
        values = self.json(name)
        if values is None and is_required:
            raise ZooError(f"{self.name} has no {name}")
        if not isinstance(values, dict | None):
            raise ZooError(f"{self.name}/{name} must hold a JSON object")
        return Settings(values or {}, f"{self.name}/{name}")

    def tensors(self) -> dict[str, Array]:
        """Read-only views of the mapped file, or of all its shards. As in transformers, a whole file goes first."""
        shards: dict[str, str] = (
            {} if self.file(WEIGHTS) else self.settings(SHARDS).get("weight_map", dict[str, str], {})
        )
        tensors: dict[str, Array] = {}
        for name in dict.fromkeys(shards.values() or [WEIGHTS]):
            path = self.file(name)
            if not (path or self._is_local):  # a snapshot's folder is named after its commit
                path = download.weights(self.name, self._folder.name, name)
            if not path:
                raise ZooError(f"{self.name} has no {name}", hint=None if shards else download.PICKLE_HINT)
            tensors |= mapped_tensors(path)[0]
        return tensors

    def _check_inside(self, name: str) -> None:
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts or set(name) & set("\\:\0"):
            raise ZooError(f"{self.name} names the file {name!r}, which is outside it")
