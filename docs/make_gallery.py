"""Writes `gallery.md`, and every picture that it, another page or the README shows from `images/`.

A picture's name says what it shows: a subject, then any of a view, a theme and `legend`, as in `lenet-layers-dark.svg`.
The subject is a shipped spec, `poster` for all of them, or in the cell view a cell or a synapse of the prelude, or
`spec.cell` for one with axes that a spec declares.
"""

import re
from functools import cache
from pathlib import Path

import nndsl
from nndsl.api import shipped_specs
from nndsl.draw.picture import VIEWS, draw
from nndsl.draw.themes import THEMES
from nndsl.errors import Source
from nndsl.graph.modules import load_bundle, standard_prelude
from nndsl.graph.spec import Spec, for_view
from nndsl.syntax import tree
from nndsl.syntax.parser import parse_file

ROOT = Path(__file__).parents[1]
SHOWN = re.compile(r"""[("'](?:docs/)?images/([\w.-]+)\.svg""")
POSTERS = ("poster", "poster-dark")
BUILT_IN = ("input", "tokens", "index")
EXAMPLES = {"layers": ("lenet", "residual", "transformer"), "unrolled": ("lstm", "bidirectional", "echo_state")}
THEMED = "variational_autoencoder"


def generated(root: Path) -> dict[Path, str]:
    """The text that each generated file should have."""
    gallery, text = root / "docs" / "gallery.md", gallery_page()
    pages = [page for page in (root / "README.md", *(root / "docs").rglob("*.md")) if page != gallery]
    names = {*POSTERS, *SHOWN.findall("\n".join([text, *(page.read_text(encoding="utf-8") for page in pages)]))}
    return {gallery: text} | {root / "docs" / "images" / f"{name}.svg": picture(name) for name in sorted(names)}


def stale(root: Path, wanted: dict[Path, str]) -> list[Path]:
    """The files that are missing or different, and the pictures that no page shows."""
    orphans = sorted(set((root / "docs" / "images").glob("*.svg")) - wanted.keys())
    return orphans + [path for path in wanted if not path.exists() or path.read_text(encoding="utf-8") != wanted[path]]


def refresh(root: Path) -> None:
    wanted = generated(root)
    (root / "docs" / "images").mkdir(exist_ok=True)
    for path in stale(root, wanted):
        if path in wanted:
            path.write_bytes(wanted[path].encode())
        else:
            path.unlink()
        print("wrote" if path in wanted else "removed", path.relative_to(root))


def picture(name: str) -> str:
    subject, *words = name.split("-")
    view = next((word for word in words if word in VIEWS), "zoo")
    theme = next((word for word in words if word in THEMES), "zoo")
    if set(words) - {view, theme, "legend"} or subject not in (
        [*cells(), *cells_with_axes()] if view == "cell" else ["poster", *shipped_specs()]
    ):
        raise SystemExit(f"a page shows images/{name}.svg, and that name says nothing that can be drawn.\n\n{__doc__}")
    if view == "cell" and subject in cells_with_axes():
        spec, cell = subject.split(".")
        return nndsl.load(shipped_specs()[spec]).draw(view=view, theme=theme, cell=cell)
    if view == "cell":
        return draw(
            [for_view(Spec(*load_bundle(Source("<text>", ""), None)), view, subject).graph],
            view=view,
            theme=theme,
            cell=subject,
        )
    graphs = [nndsl.load(path).spec.graph for spec, path in shipped_specs().items() if subject in ("poster", spec)]
    return draw(graphs, view=view, theme=theme, legend="legend" in words or subject == "poster")


@cache
def cells() -> dict[str, tree.Cell | tree.Synapse]:
    declarations = parse_file(Source("<prelude>", standard_prelude())).declarations
    return {
        node.name.text: node
        for node in declarations
        if isinstance(node, tree.Cell | tree.Synapse) and node.name.text not in BUILT_IN
    }


@cache
def cells_with_axes() -> list[str]:
    """The shipped specs' own cells that name axes, as `spec.cell`. Of those with one name, the first stands for all."""
    found: dict[str, str] = {}
    for name, path in shipped_specs().items():
        for layer in nndsl.load(path).spec.graph.layers.values():
            if layer.cell.axes and not isinstance(cells().get(layer.cell.name), tree.Cell):
                found.setdefault(layer.cell.name, f"{name}.{layer.cell.name}")
    return list(found.values())


def gallery_page() -> str:
    parts = [
        "<!-- `make gallery` writes this page. Edit make_gallery.py. -->",
        "# Gallery",
        "The [shipped specs](#shipped-specs), the [other views](#other-views), the [prelude's cells](#cells) and\n"
        "[synapses](#synapses), and the [themes](#themes). [Drawing](drawing.md) says how to read the pictures, and\n"
        "[the poster](images/poster.svg) has all the specs on one sheet.",
        "## Shipped specs",
        "Each command takes the name in place of a file: `nndsl draw lenet -o lenet.svg`.",
    ]
    for name, path in shipped_specs().items():
        paper, _, source = path.read_text(encoding="utf-8").partition("\n")
        title = nndsl.load(path).title or name
        parts += [f"### {title}", f"`{name}`: {paper.removeprefix('# ')}", image(title, name), listing(source)]
        own = (subject.split(".") for subject in cells_with_axes())
        parts += [image(f"The {cell} cell", f"{spec}.{cell}-cell") for spec, cell in own if spec == name]
    parts.append("## Other views")
    for view, names in EXAMPLES.items():
        for name in names:
            parts += [f"### `{name} --view {view}`", image(f"{name} in the {view} view", f"{name}-{view}")]
    for kind, word in ((tree.Cell, "cell"), (tree.Synapse, "synapse")):
        parts += [f"## {word.title()}s", f"`--view cell` draws the equations of any {word}, your own too."]
        for name, node in cells().items():
            if isinstance(node, kind):
                parts += [f"### `{name}`", image(f"The {name} {word}", f"{name}-cell"), listing(node.span.text)]
    parts.append("## Themes")
    for theme in THEMES:
        parts += [f"### `--theme {theme} --legend`", image(f"The {theme} theme", f"{THEMED}-{theme}-legend")]
    return "\n\n".join(parts) + "\n"


def image(description: str, name: str) -> str:
    return f"![{description}](images/{name}.svg)"


def listing(source: str) -> str:
    return f"```zoo show=source\n{source.strip()}\n```"


if __name__ == "__main__":
    refresh(ROOT)
