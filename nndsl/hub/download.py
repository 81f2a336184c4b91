"""Downloads from the Hugging Face hub with its own client, which also serves its cache when there is no network."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from nndsl.errors import ZooError, extra

PICKLE_HINT = "only safetensors are read: pickled weights, such as pytorch_model.bin, can run code"


def snapshot(name: str, revision: str | None, patterns: list[str]) -> Path:
    """The folder with those of these files that the model has. They are small, so no progress is shown."""
    with extra("hub"):
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils.tqdm import tqdm

    class Silent(tqdm):
        def __init__(self, *arguments: Any, **options: Any) -> None:
            super().__init__(*arguments, **options | {"disable": True})  # type: ignore[no-untyped-call]

    hint = "a name on the hub is `owner/model`; for a private or gated one, log in with `hf auth login`"
    with _failures(f"{name} is no folder, and cannot be downloaded", hint):
        return Path(snapshot_download(name, revision=revision, allow_patterns=patterns, tqdm_class=Silent))


def weights(name: str, commit: str, file: str) -> Path:
    from huggingface_hub import hf_hub_download

    with _failures(f"cannot download {file} of {name}", PICKLE_HINT):
        return Path(hf_hub_download(name, file, revision=commit))


@contextmanager
def _failures(what: str, hint: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # those of its HTTP library share no base with its own
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise ZooError(f"{what}: {cause}", hint=hint) from None
