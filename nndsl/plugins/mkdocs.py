"""The MkDocs plug-in: draws `zoo` fences."""

import os
import re
import secrets
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from html import escape
from pathlib import Path
from textwrap import dedent
from typing import Any

from nndsl.errors import ZooError, extra
from nndsl.files import read_text
from nndsl.plugins.request import STYLE_SHEET, PictureRequest, find_lines, words

with extra("mkdocs"):
    import pygments
    from markdown import Extension, Markdown
    from markdown.postprocessors import Postprocessor
    from markdown.preprocessors import Preprocessor
    from mkdocs.config.base import LegacyConfig
    from mkdocs.config.defaults import MkDocsConfig
    from mkdocs.livereload import LiveReloadServer
    from mkdocs.plugins import BasePlugin, get_plugin_logger
    from mkdocs.structure.files import File, Files
    from pygments.formatters.html import HtmlFormatter

    from nndsl.plugins.lexer import ZooLexer

STYLE_URI = f"assets/{STYLE_SHEET.name}"
LENGTH = re.compile(r"(\d+(?:\.\d+)?)(%|px|r?em|ex|ch|vw|in|cm|mm|pt|pc)?")
SNIPPET = re.compile(r"""-8<-+\s+["']([^"':]+)""")
OPENING = re.compile(r"(?P<margin>(?:[ \t>]|(?:[-+*:]|\d+\.)[ \t])*)(?P<mark>`{3,}(?!.*`)|~{3,})(?P<header>.*)")
ZOO = re.compile(r"\{\s*\.zoo(\s.*)?\}|\.?zoo\s*\{(.*)\}|\.?zoo(\s.*)?")


class ZooPlugin(BasePlugin[LegacyConfig]):
    def __init__(self) -> None:
        self.folders: set[Path] = set()
        self.server: LiveReloadServer | None = None

    def on_startup(self, **_: Any) -> None:
        """Having this method keeps one instance, and so its server, through the builds of `mkdocs serve`."""

    def on_config(self, config: MkDocsConfig) -> None:
        config.markdown_extensions.append(ZooExtension(Path(config.docs_dir), self.folders))  # type: ignore[arg-type]
        config.extra_css.insert(0, STYLE_URI)

    def on_files(self, files: Files, /, *, config: MkDocsConfig) -> None:
        files.append(File.generated(config, STYLE_URI, abs_src_path=str(STYLE_SHEET)))

    def on_serve(self, server: LiveReloadServer, /, *, config: MkDocsConfig, **_: Any) -> None:
        self.server = server
        self.on_post_build(config=config)

    def on_post_build(self, *, config: MkDocsConfig) -> None:
        """Watches folders, as a watch on a file ends when an editor moves that file away to save it."""
        watched = [Path(folder).resolve() for folder in (config.docs_dir, *config.watch)]
        for folder in self.folders:
            if self.server and os.path.isdir(folder) and not any(map(folder.is_relative_to, watched)):  # noqa: PTH112
                self.server.watch(str(folder), recursive=False)


@dataclass(eq=False)
class ZooExtension(Extension):
    """The Markdown extension. It adds to `folders` those that hold the pages' specs, for the server to watch."""

    root: Path
    folders: set[Path]

    def extendMarkdown(self, md: Markdown) -> None:
        lifter = _FenceLifter(md)
        md.preprocessors.register(lifter, "zoo", 31.5)  # after snippets are included, and before other fences are read
        md.postprocessors.register(_FenceDrawer(md, lifter, self), "zoo", 1)


@dataclass(frozen=True)
class Fence:
    """A code block at `lines[start:end]`. `margin` is its indentation, with any marks of a quotation or a list."""

    options: str
    text: str
    margin: str = field(compare=False)
    start: int = field(compare=False)
    end: int = field(compare=False)


def zoo_fences(lines: Sequence[str]) -> Iterator[Fence]:
    """Finds the `zoo` fences of a Markdown text. Those within another fence are only quoted, and are passed over."""
    start = 0
    while start < len(lines):
        opening = OPENING.match(lines[start])
        end = opening and _fence_end(lines, start, opening["margin"], opening["mark"])
        if opening and end and (zoo := ZOO.fullmatch(opening["header"].strip())):
            quotation = re.compile(rf"(?:[ \t]*>){{0,{opening['margin'].count('>')}}}")
            text = "\n".join(quotation.sub("", line, count=1) for line in lines[start + 1 : end - 1])
            yield Fence(" ".join(filter(None, zoo.groups())), dedent(text), opening["margin"], start, end)
        start = end or start + 1


def _fence_end(lines: Sequence[str], start: int, margin: str, mark: str) -> int | None:
    """A fence is closed by its own mark, at its own depth."""
    closing = re.compile(rf"([ \t>]*){mark}\s*")
    for number in range(start + 1, len(lines)):
        if (found := closing.fullmatch(lines[number])) and len(found[1].expandtabs(4)) <= len(margin.expandtabs(4)):
            return number + 1
    return None


class _FenceLifter(Preprocessor):
    """Puts a placeholder where each fence was. Only Markdown's result shows if that is in a comment or in code."""

    def __init__(self, md: Markdown) -> None:
        super().__init__(md)
        self.prefix = f"zoo{secrets.token_hex(8)}n"
        self.lifted: list[tuple[Fence, list[str]]] = []

    def run(self, lines: list[str]) -> list[str]:
        if "relpath" not in self.md.treeprocessors:  # how MkDocs tells which page it is converting
            return lines
        self.lifted = [(fence, lines[fence.start : fence.end]) for fence in zoo_fences(lines)]
        for number, (fence, _) in reversed(list(enumerate(self.lifted))):
            word = f"{fence.margin}{self.prefix}{number}z"
            lines[fence.start : fence.end] = [word] if fence.margin else ["", word, ""]
        return lines


@dataclass(eq=False)
class _FenceDrawer(Postprocessor):
    """Replaces each placeholder by its picture or, in a comment or in code, by the fence as it was written."""

    md: Markdown
    lifter: _FenceLifter
    site: ZooExtension

    def run(self, text: str) -> str:
        word = re.compile(rf"{self.lifter.prefix}(\d+)z")

        def restored(found: re.Match[str]) -> str:
            fence, lines = self.lifter.lifted[int(found[1])]
            return escape("\n".join(line[len(fence.margin) :] for line in lines))

        def replaced(found: re.Match[str]) -> str:
            if found["quoted"]:
                return word.sub(restored, found["quoted"])
            if not word.search(found[0]):
                return found[0]
            parts = word.split(found["paragraph"] or found[0])
            around = "<p>{}</p>" if found["paragraph"] else "{}"
            return "".join(
                self._html(int(part)) if index % 2 else around.format(part)
                for index, part in enumerate(parts)
                if part.strip()
            )

        pattern = rf"(?s)(?P<quoted><!--.*?-->|<pre\b.*?</pre>)|<p>(?P<paragraph>.*?)</p>|{word.pattern}"
        return re.sub(pattern, replaced, text) if self.lifter.prefix in text else text

    def _html(self, number: int) -> str:
        file: File = self.md.treeprocessors["relpath"].file  # type: ignore[attr-defined]
        fences = [fence for fence, _ in self.lifter.lifted]
        fence = fences[number]
        place, line, text_line = self._place(file, fence, fences[:number].count(fence))
        request = PictureRequest(self.site.root / file.src_path, self.site.root, line, text_line, fence.text, (), {})
        try:
            request = _with_options(request, fence.options)
            self.site.folders.update(Path(os.path.realpath(path)).parent for path in request.files())
            return _rendered(request)
        except ZooError as error:
            line, message = request.explain(error)
            message = f"{place}:{line}: {message}"
            get_plugin_logger("nndsl").warning("%s", message)
            return f'<pre class="zoo-error"><code class="nohighlight">{escape(message)}</code></pre>'

    def _place(self, file: File, fence: Fence, earlier: int) -> tuple[str, int, int]:
        """The file in which a fence was written, and the lines of the fence and of its text.

        Front matter, includes and other plug-ins have all moved it since, so it is searched for.
        """
        texts = list(self._texts(file.src_uri, file.content_string.split("\n"), set()))
        twins = [(place, twin.start + 1) for place, lines in texts for twin in zoo_fences(lines) if twin == fence]
        if twins:
            place, line = twins[min(earlier, len(twins) - 1)]
            return place, line, line + 1
        for place, lines in texts:
            if fence.text.strip() and (first := find_lines(fence.text.split("\n"), lines)):
                return place, first, first
        return f"{file.src_uri}: <included block>", 1, 2

    def _texts(self, place: str, lines: list[str], seen: set[str]) -> Iterator[tuple[str, list[str]]]:
        """A text, and the files that `pymdownx.snippets` brings into it."""
        yield place, lines
        if "snippet" in self.md.preprocessors:
            for number, line in enumerate(lines, 1):
                found = SNIPPET.search(line)
                path = found and self.md.preprocessors["snippet"].get_snippet_path(found[1])  # type: ignore[attr-defined]
                if found and path and path not in seen:
                    with suppress(ZooError):
                        included = read_text(path).split("\n")
                        yield from self._texts(f"{place}:{number}: {found[1]}", included, seen | {path})


def _with_options(request: PictureRequest, header: str) -> PictureRequest:
    """Reads `key=value` and `legend`; any other word names a spec."""
    settings = ["legend=true" if word == "legend" else word for word in words(header)]
    options = dict(word.split("=", 1) for word in settings if "=" in word)
    return replace(request, names=[word for word in settings if "=" not in word], options=options)


def _rendered(request: PictureRequest) -> str:
    texts, picture = request.render()
    formatter = HtmlFormatter(nowrap=True)
    listings = "".join(
        '<div class="highlight zoo-source"><pre><code class="nohighlight">'
        f"{pygments.highlight(text, ZooLexer(), formatter)}</code></pre></div>"
        for text in texts
    )
    option = request.options.get
    name = f' id="{escape(name)}"' if (name := option("name")) else ""
    if not picture:
        return f"<div{name}>{listings}</div>"
    width = f' style="width: {_length(width)}"' if (width := option("width")) else ""
    caption = f"<figcaption>{escape(caption)}</figcaption>" if (caption := option("caption")) else ""
    figure = f'<figure class="zoo-figure align-{option("align", "center")}"{name}{width}>'
    return f"{listings}{figure}{picture.html()}{caption}</figure>"


def _length(text: str) -> str:
    if not (found := LENGTH.fullmatch(text)):
        raise ZooError(f"`{text}` is not a width", hint="write one such as `400px`, `20em` or `60%`")
    return found[1] + (found[2] or "px")
