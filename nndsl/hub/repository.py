"""A model's files, in a folder or on the Hugging Face hub. Only JSON, text and safetensors are ever read."""

import json
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import msgspec

from nndsl.errors import ZooError, extra, listing
from nndsl.files import PathLike, read_text
from nndsl.runtime.tensor_files import mapped_tensors
from nndsl.tensor.program import Array

WEIGHTS = "model.safetensors"
SHARDS = "model.safetensors.index.json"
CONFIG = "config.json"
REQUIRED: Any = object()
Value = TypeVar("Value")


@dataclass(frozen=True)
class Settings:
    """A JSON object, whose values are checked as they are asked for. A `null` counts as left out."""

    values: Mapping[str, Any]
    file: str

    def get(self, name: str, kind: type[Value] | Any, default: Value = REQUIRED) -> Value:
        if self.values.get(name) is None:
            if default is REQUIRED:
                raise ZooError(f"{self.file} lacks `{name}`")
            return default
        try:
            value: Value = msgspec.convert(self.values[name], kind)
        except msgspec.ValidationError as error:
            raise ZooError(f"`{name}` in {self.file} cannot be read: {error}") from None
        return value

    def size(self, name: str, default: int = REQUIRED) -> int:
        if (size := self.get(name, int, default)) < 1:
            raise ZooError(f"`{name}` in {self.file} must be at least 1, not {size}")
        return size

    def positive(self, name: str, default: float = REQUIRED) -> float:
        if not 0 < (number := self.get(name, float, default)) < math.inf:
            raise ZooError(f"`{name}` in {self.file} must be above 0, not {number}")
        return number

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
    """A folder, if there is one of this name, and else a model of the hub, whose files go to the hub's own cache."""

    def __init__(self, name: PathLike, revision: str | None = None) -> None:
        if not isinstance(name, str | os.PathLike):
            raise ZooError(f"a pretrained model is a name on the hub or a folder, not {name!r}")
        self.name = str(name)
        self._revision = revision
        self._is_folder = os.path.isdir(name)  # noqa: PTH112, which unlike `Path` takes any text
        if not self._is_folder and (not isinstance(name, str) or os.path.exists(name)):  # noqa: PTH110
            raise ZooError(f"{name} is not a folder", hint=f"name the folder that holds {CONFIG}")
        if self._is_folder and revision:
            raise ZooError(f"{name} is a folder, so it has no revisions")
        self.config = self.settings(CONFIG, is_required=True)
        # transformers lists its classes; timm names one model.
        self.architecture = self.config.get("architecture", str, "") or "+".join(
            self.config.get("architectures", list[str])
        )

    def file(self, name: str) -> Path | None:
        """None if the model has no such file."""
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts or set(name) & set("\\:\0"):
            raise ZooError(f"{self.name} names the file {name!r}, which is outside it")
        if self._is_folder:
            return path if os.path.isfile(path := Path(self.name, name)) else None  # noqa: PTH113
        return self._download(name)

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
        """Read-only views of the mapped file, or of all its shards."""
        if path := self.file(WEIGHTS):
            return mapped_tensors(path)[0]
        shards = self.settings(SHARDS).get("weight_map", dict[str, str], {})
        if not shards:
            hint = (
                "pickled weights, such as pytorch_model.bin, can run code and are never read: save them as safetensors"
            )
            raise ZooError(f"{self.name} has no {WEIGHTS}", hint=hint)
        tensors: dict[str, Array] = {}
        for name in dict.fromkeys(shards.values()):
            if not (path := self.file(name)):
                raise ZooError(f"{self.name} lacks {name}, which its {SHARDS} lists")
            tensors |= mapped_tensors(path)[0]
        return tensors

    def _download(self, name: str) -> Path | None:
        with extra("hub"):
            from huggingface_hub import errors, hf_hub_download, try_to_load_from_cache

        try:
            path = Path(hf_hub_download(self.name, name, revision=self._revision))
        except errors.RemoteEntryNotFoundError:
            return None
        except (errors.HFValidationError, errors.RepositoryNotFoundError) as error:
            hint = "a name on the hub is `owner/model`; for a private or gated one, log in with `hf auth login`"
            is_gated = isinstance(error, errors.GatedRepoError)
            message = (
                f"{self.name} is gated" if is_gated else f"there is no folder or model of the hub called {self.name}"
            )
            raise ZooError(message, hint=hint) from None
        except (OSError, errors.HfHubHTTPError) as error:
            # Offline, the cache also knows which files the model was found not to have.
            if try_to_load_from_cache(self.name, name, revision=self._revision) is not None:
                return None
            raise ZooError(f"cannot download {name} of {self.name}: {str(error).strip().splitlines()[0]}") from None
        # The first file lies in a folder named after its commit. All others come from that one, and need no request
        # once they are cached.
        self._revision = path.parent.name if name == CONFIG else self._revision
        return path
