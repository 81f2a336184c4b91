"""Takes a sequential network apart: what happens within a step, between steps, and once for the sequence."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from nndsl.draw.figure import Stroke
from nndsl.draw.layered import words
from nndsl.draw.layered.chart import Arrow, Card, Chart, heading, layer_card, merged, within_limits
from nndsl.draw.layered.notes import note, shortened
from nndsl.draw.outline import Link, Outline
from nndsl.graph.ir import Layer
from nndsl.graph.styles.attention import Attention
from nndsl.graph.styles.unitwise import Last
from nndsl.graph.terms import Read

MOST_CROSSINGS = 1_000


@dataclass(frozen=True)
class Crossing:
    """An arrow from the side of one column to another. It points to the right unless it runs `backward`.

    It reaches the `next` step, or the layers that run `once`, or it comes from `afar`: from `delay` steps away.
    """

    reach: Literal["next", "once", "afar"]
    arrow: Arrow
    backward: bool = False
    delay: int | str = 1

    @property
    def ends(self) -> tuple[str, str]:
        """The cards on its left and on its right."""
        source, target = self.arrow.source, self.arrow.target
        if self.reach == "afar":
            return target, target
        return (target, source) if self.backward else (source, target)


@dataclass(frozen=True)
class Steps:
    step: Chart
    once: Chart
    crossings: Sequence[Crossing]
    remarks: tuple[str, ...]


def take_apart(outline: Outline) -> Steps:
    parts = _Parts(outline)
    for link in outline.links:
        parts.add(link)
    details = {name: shortened(texts) for name, texts in parts.details.items()}
    for name, layer in outline.layers.items():
        parts.crossings += _memory(layer)
        facts = words.shape(layer) * bool(layer.shape), words.aim(layer), *details.get(name, ())
        for dot in parts.scattering[name]:  # moved to the end, and so to the row just under its layer
            parts.cards[True][dot] = parts.cards[True].pop(dot)
        if name in parts.joined or name not in parts.indices:
            parts.cards[layer.per_step][name] = layer_card(outline, layer, *facts)
    headings = {name: heading(block) for name, block in outline.graph.blocks.items()}
    once, step = (
        within_limits(Chart(parts.cards[kind], merged(parts.arrows[kind]), headings), unrolled=True)
        for kind in (False, True)
    )
    drawn = {*step.cards, *once.cards}
    crossings = [crossing for crossing in dict.fromkeys(parts.crossings) if drawn.issuperset(crossing.ends)]
    remarks = tuple(filter(None, (step.omission, once.omission)))
    if parts.indices:
        remarks += (f"delays given as input at each step: {', '.join(shortened(map(words.own, parts.indices)))}",)
    if len(crossings) > MOST_CROSSINGS:
        remarks += (f"Arrows between steps left out: {len(crossings) - MOST_CROSSINGS:,}.",)
    return Steps(step, once, crossings[:MOST_CROSSINGS], remarks)


@dataclass
class _Parts:
    """`cards` and `arrows` are kept apart by whether they run per step."""

    outline: Outline
    cards: dict[bool, dict[str, Card]] = field(default_factory=lambda: defaultdict(dict))
    arrows: dict[bool, list[Arrow]] = field(default_factory=lambda: defaultdict(list))
    crossings: list[Crossing] = field(default_factory=list)
    details: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    joined: set[str] = field(default_factory=set)
    indices: dict[str, None] = field(default_factory=dict)
    scattering: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, link: Link) -> None:
        c, role = link.connection, words.side_role(link)
        source, target = self.outline.layers[link.source], self.outline.layers[link.target]
        if role and role != "query":
            self.indices[link.source] = None
            return
        self.joined |= {link.source, link.target}
        if role:
            arrow = Arrow(link.source, c.key, (role,))
        else:
            arrow = Arrow(link.source, link.target, (words.arrow(link, self.outline.graph),), link.stroke, c.symmetric)
        if isinstance(link.style, Attention):
            self._attend(link, link.style)
        elif source.per_step != target.per_step or link.style.ends_time:
            self._gather(arrow, link) if source.per_step else self._scatter(arrow, target)
        elif c.delay and not role:
            self._delay(link)
        elif arrow.source == arrow.target:
            self.details[link.target].append(f"from itself: {arrow.texts[0] or 'identity'}")
        else:
            self.arrows[source.per_step].append(arrow)

    def _delay(self, link: Link) -> None:
        c, backward = link.connection, self.outline.layers[link.target].backward
        text = words.arrow(link, self.outline.graph, with_delay=False)
        arrow = Arrow(link.source, link.target, (text,), link.stroke)
        self.crossings.append(Crossing("next" if c.delay == 1 else "afar", arrow, backward, c.delay))

    def _attend(self, link: Link, style: Attention) -> None:
        """Attention gets a card of its own, which hands its keys and values on to the other steps."""
        key = link.connection.key
        name, *settings = words.style(style, self.outline.layers[link.source])
        self._add_card(
            key, link.target, Card(key, note(name, bold=True) + note(", ".join(settings), strong=True), "grey")
        )
        self.arrows[True] += [
            Arrow(link.source, key, ("keys, values" * bool(style.query),), Stroke(bool(link.connection.delay))),
            Arrow(key, link.target, (words.arrow(link, self.outline.graph, with_style=False),)),
        ]
        arrow = Arrow(key, key, ("earlier steps" if style.causal else "all steps",), Stroke(True), not style.causal)
        self.crossings.append(Crossing("next", arrow))

    def _gather(self, arrow: Arrow, link: Link) -> None:
        """From every step, or from the last, to a layer that runs once; or back to every step, if it does not."""
        source, target = self.outline.layers[link.source], self.outline.layers[link.target]
        if target.per_step:
            key = f"{link.connection.key} (once)"
            self.cards[False][key] = Card(key, note(f"{link.style.name} of {source.own_name}", bold=True), "grey")
            self._scatter(Arrow(key, link.target), target)
            arrow = replace(arrow, target=key)
        if isinstance(link.style, Last):
            texts = (f"{arrow.texts[0]}, from the first step",) if source.backward else arrow.texts
            self.crossings.append(Crossing("once", replace(arrow, texts=texts)))
        else:
            dot = self._bus(arrow, link.source, backward=False)
            self.arrows[True].append(Arrow(arrow.source, dot))
            self.crossings.append(Crossing("once", replace(arrow, source=dot)))

    def _scatter(self, arrow: Arrow, target: Layer) -> None:
        dot = self._bus(arrow, target.name, backward=True)
        self.arrows[True].append(replace(arrow, source=dot))
        self.scattering[target.name].append(dot)
        self.crossings.append(Crossing("once", Arrow(arrow.source, dot, ("to every step",)), backward=True))

    def _bus(self, arrow: Arrow, beside: str, backward: bool) -> str:
        """A dot in each step, with a line through them all."""
        key = f"{arrow.source} to {arrow.target}: {arrow.texts}"
        self._add_card(key, beside, Card(key, note()))
        self.crossings.append(Crossing("next", Arrow(key, key), backward))
        return key

    def _add_card(self, key: str, beside: str, card: Card) -> None:
        self.cards[True][key] = replace(card, frames=tuple(block.name for block in self.outline.holders[beside]))


def _memory(layer: Layer) -> Iterator[Crossing]:
    """What a cell reads of its own past."""
    for part in layer.cell.parts:
        if isinstance(part, Read) and part.delay:
            arrow = Arrow(layer.name, layer.name, (f"memory: {part.name}",), Stroke(delayed=True))
            yield Crossing("next" if part.delay == 1 else "afar", arrow, layer.backward, part.delay)
