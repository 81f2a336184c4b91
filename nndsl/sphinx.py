"""The Sphinx extension: the `zoo` directive."""

import hashlib
import linecache
import zlib
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from xml.etree import ElementTree

from nndsl.errors import ZooError, extra
from nndsl.plugins.request import OPTIONS, STYLE_SHEET, PagePicture, PictureRequest, find_lines, words

with extra("sphinx"):
    from docutils import nodes
    from docutils.parsers.rst import directives
    from sphinx.application import Sphinx
    from sphinx.config import Config
    from sphinx.util.docutils import SphinxDirective
    from sphinx.util.logging import getLogger
    from sphinx.util.typing import ExtensionMetadata


class zoo_picture(nodes.General, nodes.Element):
    """Holds a `request` and its `picture`. Builders share the doctree, so the format is chosen only at writing."""


class ZooDirective(SphinxDirective):
    has_content = True
    optional_arguments = 1
    final_argument_whitespace = True
    option_spec = dict.fromkeys(OPTIONS, directives.unchanged_required) | {
        "legend": lambda value: value or "true",
        "width": lambda value: directives.length_or_percentage_or_unitless(value, "px"),
    }

    def run(self) -> list[nodes.Node]:
        place, line, text_line = self._place()
        page = Path(self.env.doc2path(self.env.docname))
        content = "\n".join(self.content)
        request = PictureRequest(page, Path(self.env.srcdir), line, text_line, content, (), self.options)
        try:
            request = replace(request, names=self._names())
            texts, picture = request.render()
        except ZooError as error:
            self.env.note_reread()  # or the next strict build would skip the page, and pass
            return [_refusal(place, *request.explain(error))]
        for file in request.files():
            self.env.note_dependency(str(file))
        result: list[nodes.Node] = [nodes.literal_block(text, text, language="zoo") for text in texts]
        if picture:
            result.append(self._figure(request, picture))
        for node in result:
            node.source = place
            node.line = line
        self.add_name(result[-1])
        return result

    def _names(self) -> list[str]:
        argument = " ".join(self.arguments)
        if "{" in argument:
            raise ZooError("a spec stands where its file's name would", hint="leave a blank line before the spec")
        return words(argument)

    def _place(self) -> tuple[str, int, int]:
        """The file, and the lines of the directive and of its text.

        Those that the parser gives can be too low: MyST counts the text from 0, and docutils does not count the lines
        that an `include` skips. So they are where a search of the file begins.
        """
        place, line = self.get_source_info()
        # docutils gives an included file relative to the working folder, if the two have a folder in common.
        place = str(Path(place).resolve() if place and Path(place).is_file() else place)
        linecache.checkcache(place)
        lines = linecache.getlines(place)
        line = find_lines(self.block_text.splitlines(), lines, line or 1) or line or 1
        text_line = max(line, self.content.offset(0) + 1) if self.content else line
        return place, line, find_lines(list(self.content), lines, text_line) or text_line

    def _figure(self, request: PictureRequest, picture: PagePicture) -> nodes.figure:
        layout = {option: self.options[option] for option in ("align", "width") if option in self.options}
        figure = nodes.figure("", zoo_picture(request=request, picture=picture), classes=["zoo-figure"], **layout)
        if text := self.options.get("caption"):
            content, messages = self.parse_inline(text, lineno=self.lineno)
            caption = nodes.caption(text, "", *content, *messages)
            self.set_source_info(caption)
            figure += caption
        return figure


def _refusal(place: str, line: int, message: str) -> nodes.literal_block:
    getLogger(__name__).warning("%s", message, location=f"{place}:{line}", type="nndsl", subtype="spec")
    return nodes.literal_block(message, message, language="text", classes=["zoo-error"])


def _write_pictures(app: Sphinx, document: nodes.document, docname: str) -> None:
    """A web page gets the SVG itself. Other formats get an image file, or its description."""
    for node in list(document.findall(zoo_picture)):
        if app.builder.format == "html" and app.builder.name != "epub":
            node.replace_self(nodes.raw("", node["picture"].html(), format="html"))
            continue
        figure = node.parent
        try:
            image = _image(app, node["request"], node["picture"], docname)
        except ZooError as error:
            node.replace_self(_refusal(str(figure.source), node["request"].line, str(error)))
            continue
        has_caption = len(figure) > 1
        if "width" in figure:  # LaTeX heeds a figure's own width only where text flows around it
            is_wrapped = has_caption and figure.get("align") in ("left", "right")
            image["width"] = "100%" if is_wrapped else figure.attributes.pop("width")
        if has_caption:
            node.replace_self(image)
        else:  # LaTeX would let a figure with no caption float away from the words that introduce it
            image["align"] = figure.get("align", "center")
            figure.replace_self(image)


def _image(app: Sphinx, request: PictureRequest, picture: PagePicture, docname: str) -> nodes.image:
    types = app.builder.supported_image_types
    suffix = "pdf" if "application/pdf" in types else "png" if "image/png" in types else "svg"
    path = Path(app.doctreedir, "images", f"zoo-{hashlib.sha256(picture.light.encode()).hexdigest()[:16]}.{suffix}")
    path.parent.mkdir(exist_ok=True)
    request.write(path)
    app.env.images.add_file(docname, str(path))
    alt = picture.alt or ElementTree.fromstring(picture.light).findtext("{*}title")
    return nodes.image(uri=str(path), candidates={"*": str(path)}, alt=alt)


def setup(app: Sphinx) -> ExtensionMetadata:
    app.add_directive("zoo", ZooDirective)
    app.connect("doctree-resolved", _write_pictures)
    app.add_css_file(STYLE_SHEET.name)
    app.connect("config-inited", _add_style_sheet)
    release = version("nndsl")
    fresh = zlib.crc32(release.encode())  # another release draws other pictures, so all pages are read again
    return {"version": release, "env_version": fresh, "parallel_read_safe": True, "parallel_write_safe": True}


def _add_style_sheet(_: Sphinx, config: Config) -> None:
    config.html_static_path = [str(STYLE_SHEET), *config.html_static_path]
