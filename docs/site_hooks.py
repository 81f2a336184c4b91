"""The pages are written to read well in the repository. This fits them to the site."""

import re
import shlex

from nndsl.draw.picture import VIEWS

# A name with a theme does not match, and stays an image. `make_gallery.py` says what a name means.
PICTURE = re.compile(rf"^!\[(.*)\]\(images/([\w.]+?)(?:-({'|'.join(VIEWS)}))?\.svg\)$", re.MULTILINE)
TABLE_ROW = re.compile(r"^\|.*", re.MULTILINE)


def on_page_markdown(markdown: str, **_: object) -> str:
    """The plug-in's pictures follow light and dark. And here, code in a table needs no backslash before a bar."""
    return TABLE_ROW.sub(lambda row: row[0].replace(r"\|", "|"), PICTURE.sub(fence, markdown))


def fence(picture: re.Match[str]) -> str:
    alt, subject, view = picture.groups("zoo")
    spec, _, own = subject.partition(".")
    cell = f" cell={own or spec}" if view == "cell" else ""
    return f"```zoo {spec} view={view}{cell} alt={shlex.quote(alt)}\n```"
