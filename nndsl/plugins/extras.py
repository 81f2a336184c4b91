"""Says which extra a plug-in needs."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def extra(name: str) -> Iterator[None]:
    """Goes around the imports of what that extra installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        advice = f'install nndsl with its `{name}` extra, as in `pip install ".[{name}]"`'
        raise ModuleNotFoundError(f"{error}: {advice}", name=error.name) from None
