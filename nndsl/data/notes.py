"""How the readers tell what they did with a file that was not plain."""

from collections.abc import Callable

Note = Callable[[str], None]


def unsaid(_: str) -> None:
    """For a second pass over data that has been spoken of."""
