"""The words of the zoo view: beneath a layer, and in a frame."""

from itertools import islice

from nndsl.draw.description import size_of
from nndsl.draw.lines import CAPTION_SIZE, Line, lines
from nndsl.draw.outline import Outline
from nndsl.draw.text import TIMES
from nndsl.graph.ir import Block
from nndsl.graph.styles.attention import Attention

MOST_NOTES = 6
TOLD_BY_LOOK = frozenset(
    "input backfed noisy noise hidden binary gaussian spiking output recurrent lstm gru kernel pool".split()  # noqa: SIM905
)
SUMMARIES = {"last": "last step", "average": "averaged"}


def layer_caption(outline: Outline, name: str) -> list[Line]:
    """A layer's name and size, and what neither its look nor its edges can tell."""
    layer, arriving = outline.layers[name], outline.arriving[name]
    notes = dict.fromkeys(
        [
            *(["attention"] if any(isinstance(link.style, Attention) for link in arriving) else []),
            *([] if layer.cell.name in TOLD_BY_LOOK or layer.cell.name == layer.own_name else [layer.cell.name]),
            *(["backward"] if layer.backward else []),
            *(
                f"from {outline.layers[link.source].own_name}@{link.connection.delay}"
                for link in arriving
                if link.connection.delay and not link.is_say and not (link.is_inner and link.connection.delay == 1)
            ),
            *(
                SUMMARIES[style.name]
                for link in outline.leaving[name]
                if (style := link.through or link.style).name in SUMMARIES
            ),
        ]
    )
    shown = [*islice(notes, MOST_NOTES - 1), "and more"] if len(notes) > MOST_NOTES else notes
    return [
        *lines(layer.own_name, strong=True, bold=True),
        *lines(size_of(layer), strong=True),
        *(line for note in shown for line in lines(note, CAPTION_SIZE - 1)),
    ]


def frame_captions(outline: Outline, block: Block, member: str) -> tuple[list[Line], list[Line]]:
    """For its left corner and its right one. `member` is any layer in it."""
    name = lines(block.name.rpartition(".")[2], 15, bold=True)
    if block.count:
        return name, lines(f"{TIMES} {block.count}", 20, strong=True, bold=True)
    twin, within = outline.layers[member].tied_to, member.removeprefix(block.name)
    return name, lines(f"tied to {twin.removesuffix(within).rpartition('.')[2]}") if twin else []
