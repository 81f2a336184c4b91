"""Says which extra is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from nndsl.errors import ZooError


class MissingExtra(ZooError, ModuleNotFoundError):
    """An `ImportError` too, for programs that try an import and do without."""


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Goes around the imports of what that extra installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        module = (error.name or name).partition(".")[0]
        missing = MissingExtra(
            f"this needs the extra `{name}`: the package `{module}` is not installed",
            hint=f'install nndsl with its `{name}` extra, as in `pip install ".[{name}]"`',
        )
        missing.name = error.name
        raise missing from None
