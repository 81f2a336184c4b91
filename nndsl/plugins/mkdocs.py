"""The MkDocs plug-in: draws `zoo` fences."""

import os
import re
import secrets
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from html import escape
from pathlib import Path
from typing import Any

from nndsl.errors import ZooError
from nndsl.extras import extra
from nndsl.files import read_text
from nndsl.plugins.block import STYLE_SHEET, Block, find_lines, words
from nndsl.plugins.fences import Fence, zoo_fences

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


class ZooExtension(Extension):
    """Adds to `folders` those that hold the specs of the pages."""

    def __init__(self, root: Path, folders: set[Path]) -> None:
        super().__init__()
        self.root, self.folders = root, folders

    def extendMarkdown(self, md: Markdown) -> None:
        lifter = _Lifter(md)
        md.preprocessors.register(lifter, "zoo", 31.5)  # after snippets are included, and before other fences are read
        md.postprocessors.register(_Drawer(md, lifter, self), "zoo", 1)


class _Lifter(Preprocessor):
    """Puts a word in the place of each fence. Only Markdown's result shows if that was in a comment or in code."""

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


class _Drawer(Postprocessor):
    def __init__(self, md: Markdown, lifter: _Lifter, site: ZooExtension) -> None:
        super().__init__(md)
        self.lifter, self.site = lifter, site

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
        fence, page = fences[number], self.site.root / file.src_path
        place, line, text_line = self._place(file, fence, fences[:number].count(fence))
        block = Block(page, self.site.root, line, text_line, fence.text, (), {})
        try:
            block = _with_options(block, fence.options)
            self.site.folders.update(Path(os.path.realpath(path)).parent for path in block.files())
            return _rendered(block)
        except ZooError as error:
            line, message = block.explain(error)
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
                        yield from self._texts(
                            f"{place}:{number}: {found[1]}", read_text(path).split("\n"), seen | {path}
                        )


def _with_options(block: Block, header: str) -> Block:
    """Reads `key=value` and `legend`; any other word names a spec."""
    settings = ["legend=true" if word == "legend" else word for word in words(header)]
    options = dict(word.split("=", 1) for word in settings if "=" in word)
    return replace(block, names=[word for word in settings if "=" not in word], options=options)


def _rendered(block: Block) -> str:
    texts, picture = block.render()
    formatter = HtmlFormatter(nowrap=True)
    listings = "".join(
        '<div class="highlight zoo-source"><pre><code class="nohighlight">'
        f"{pygments.highlight(text, ZooLexer(), formatter)}</code></pre></div>"
        for text in texts
    )
    option = block.options.get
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
