"""What Sphinx's directive and MkDocs's fence share: a request for a picture, and the files that it depends on."""

import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from html import escape
from pathlib import Path

from nndsl.api import load_for_view, shipped_specs
from nndsl.draw.picture import draw
from nndsl.errors import Source, ZooError, unknown
from nndsl.graph.ir import Graph
from nndsl.graph.modules import MOST_FILES, load_bundle, read_source
from nndsl.graph.spec import Spec, for_view
from nndsl.syntax import tree
from nndsl.syntax.parser import parse_expression, parse_file

STYLE_SHEET = Path(__file__).with_name("nndsl.css")
OPTIONS = ("view", "theme", "legend", "cell", "network", "params", "show", "caption", "alt", "width", "align", "name")
CHOICES = {"show": ("picture", "source", "both"), "align": ("left", "center", "right"), "legend": ("true", "false")}


@dataclass(frozen=True)
class PagePicture:
    """SVG texts. `dark` is for dark pages, and is None where the author chose a theme."""

    light: str
    dark: str | None
    alt: str | None

    def html(self) -> str:
        versions = {"zoo-light": self.light, "zoo-dark": self.dark} if self.dark else {"zoo-themed": self.light}
        label = f' role="img" aria-label="{escape(self.alt)}"' if self.alt else ""
        # Spans, as Material's search would take the end of an inner div for that of the excluded one.
        inner = "".join(f'<span class="{kind}">{svg}</span>' for kind, svg in versions.items())
        return f'<div class="zoo-picture"{label} data-search-exclude="">{inner}</div>'


@dataclass(frozen=True)
class PictureRequest:
    """A block at `line` of `page`. It holds a spec's `text`, which starts at `text_line`, or the `names` of specs.

    A name that begins with a slash is looked for from `root`, and any other from the page's folder.
    """

    page: Path
    root: Path
    line: int
    text_line: int
    text: str
    names: Sequence[str]
    options: Mapping[str, str]

    def files(self) -> list[Path]:
        """The files that the picture depends on, other than the page."""
        named = [file for name in self.names for file in dependencies(self._file(name))]
        return named + dependencies(self.page, self._source())[1:]

    def render(self) -> tuple[list[str], PagePicture | None]:
        """The texts to list as source, and the picture. A text that is only listed need not be a whole spec."""
        self._check()
        show = self.options.get("show", "picture")
        picture = None
        if show != "source":
            graphs = self._graphs()
            dark = None if "theme" in self.options else self._draw(graphs, None, "dark")
            picture = PagePicture(self._draw(graphs, None), dark, self.options.get("alt"))
        if show == "picture":
            return [], picture
        return [read_source(self._file(name)).text.strip("\n") for name in self.names] or [self.text], picture

    def write(self, path: Path) -> None:
        """The picture for light pages, in the format that the suffix names."""
        self._draw(self._graphs(), path)

    def explain(self, error: ZooError) -> tuple[int, str]:
        """The line of the page that an error belongs to, and what to say after it."""
        if error.span and error.span.source == self._source():
            return error.span.line, str(error).removeprefix(f"{error.span}: ")
        return self.line, str(error)

    def _check(self) -> None:
        for option, value in self.options.items():
            if option not in OPTIONS:
                raise unknown("option", option, OPTIONS)
            if value not in CHOICES.get(option, [value]):
                raise unknown(f"value of `{option}`,", value, CHOICES[option])
        if self.names and self.text.strip():
            raise ZooError(f"this block names `{self.names[0]}` and also holds a text", hint="give one or the other")
        if not (self.names or self.text.strip()):
            raise ZooError("this block is empty", hint="write a spec in it, or name a file or a shipped spec")

    def _draw(self, graphs: list[Graph], path: Path | None, theme: str = "zoo") -> str:
        option = self.options.get
        legend = option("legend") == "true"
        view = option("view", "zoo")
        return draw(graphs, path, view=view, theme=option("theme", theme), legend=legend, cell=option("cell"))

    def _graphs(self) -> list[Graph]:
        params = parameters(self.options.get("params", ""))
        network, cell = map(self.options.get, ("network", "cell"))
        view = self.options.get("view", "zoo")
        if self.names:
            return [load_for_view(self._file(name), params, network, view, cell).graph for name in self.names]
        return [for_view(Spec(*load_bundle(self._source(), self.page), network, params), view, cell).graph]

    def _source(self) -> Source:
        """Blank lines stand for the page above the text, so that a message's line numbers are the page's own."""
        return Source(str(self.page), "\n" * (self.text_line - 1) + self.text)

    def _file(self, name: str) -> Path:
        file = self.root / name.lstrip("/") if name.startswith("/") else self.page.parent / name
        if name != file.stem or os.path.isfile(file):  # noqa: PTH113 - Path's raises on a name that is too long
            return file
        return shipped_specs().get(name, Path(name))


def dependencies(path: Path, source: Source | None = None) -> list[Path]:
    """`path` and all that it imports. Those that are missing or broken count too, as mending them changes the picture.

    `source` is the text to take in place of the file's own, for a spec that is written within a page.
    """
    paths = [path]
    seen = {os.path.realpath(path)}
    for importer in paths:
        given = source if importer is path else None
        if not (given or os.path.isfile(importer)):  # noqa: PTH113 - Path's raises on a name that is too long
            continue
        with suppress(ZooError):
            for statement in parse_file(given or read_source(importer)).declarations:
                if isinstance(statement, tree.Import) and "\0" not in statement.path and len(paths) < MOST_FILES:
                    imported = importer.parent / statement.path
                    if (identity := os.path.realpath(imported)) not in seen:
                        seen.add(identity)
                        paths.append(imported)
    return paths


def words(text: str) -> list[str]:
    """Splits at spaces that are not within quotes."""
    try:
        return shlex.split(text)
    except ValueError:
        raise ZooError(f"a quote is not closed in `{text.strip()}`") from None


def find_lines(wanted: Sequence[str], lines: Sequence[str], start: int = 1) -> int | None:
    """The first line, from `start` on, at which `wanted` stands, however it is indented."""
    wanted, lines = ([" ".join(line.split()) for line in text] for text in (wanted, lines))
    return next((n for n in range(start, len(lines) + 1) if lines[n - 1 : n - 1 + len(wanted)] == wanted), None)


def parameters(text: str) -> dict[str, str]:
    """Reads `width=64, size=[3, 3]` as the arguments of a call."""
    match parse_expression(Source("<params>", f"params({text})")):
        case tree.Call(arguments=arguments) if all(argument.keyword for argument in arguments):
            return {given.keyword.text: given.span.text.partition("=")[2] for given in arguments if given.keyword}
    raise ZooError(f"cannot read the parameters `{text}`", hint="write them as `width=64, activation=relu`")
