"""`fit`: checks all that it was asked, before the first weight moves, and then trains."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import TYPE_CHECKING, Any

from nndsl.errors import ZooError, counted, listing
from nndsl.files import PathLike
from nndsl.graph.ir import Stage
from nndsl.graph.stages import SUPERVISED
from nndsl.runtime.checkpoint import Checkpoint, digest
from nndsl.runtime.engine import whole_number
from nndsl.runtime.feeds import Batches, Data, Feed, placed
from nndsl.runtime.history import Epoch, History
from nndsl.runtime.holdout import Holdout, scorable, split
from nndsl.runtime.intake import are_batches, by_layers, feed_of, unpacked
from nndsl.runtime.rules.drill import Drill
from nndsl.runtime.rules.lesson import Lesson
from nndsl.runtime.stages import lessons_of, stages_of
from nndsl.runtime.training import Training
from nndsl.runtime.weighting import with_class_weights, with_row_weights

if TYPE_CHECKING:
    from nndsl.runtime.model import Model

NEED_ALL_AT_ONCE = ("hebb", "kmeans")
AGAIN_HINT = "give a list, or a function that makes the iterator anew: `fit(lambda: batches())`"


@dataclass(frozen=True)
class Wishes:
    """The keywords of `Model.fit`. `options` are those of the rules."""

    holdout: Any
    patience: int | None
    class_weight: object
    sample_weight: object
    callback: Callable[[Epoch], object] | None
    checkpoint: PathLike | None
    resume: bool
    shuffle: bool
    progress: bool | None
    options: Mapping[str, object]


def fit(model: Model, x: object, y: object, lengths: object, wishes: Wishes) -> History:
    stages = stages_of(model.spec, wishes.options)
    _check_wishes(wishes, stages)
    with model.tentatively():
        data, holdout = _examples(model, x, y, lengths, wishes, any(stage.rule in SUPERVISED for stage in stages))
        lessons = lessons_of(data.first.storage, stages, model.seed)
        _check_passes(data, holdout, lessons)
        training = Training(model.engine, data, lessons, wishes.shuffle, holdout, wishes.patience, wishes.callback)
        if wishes.checkpoint is not None:
            origin = _origin(model, stages, data, holdout, wishes)
            training.checkpoint = Checkpoint(wishes.checkpoint, model.engine, model.saved(), origin)
            if wishes.resume and (found := training.checkpoint.restored()):
                training.history, training.place = found
    return training.run(wishes.progress)


def _check_wishes(wishes: Wishes, stages: Sequence[Stage]) -> None:
    rules = dict.fromkeys(stage.rule for stage in stages)
    if isinstance(share := wishes.holdout, Real) and not 0 <= float(share) < 1:
        raise ZooError(f"`holdout` is a fraction below 1, such as 0.2, or examples as `(x, y)`, not {share!r}")
    if _holds_out(wishes) and not rules.keys() & SUPERVISED:
        raise ZooError(f"a `holdout` is scored against targets, and {listing(rules)} takes none")
    if wishes.patience is not None:
        whole_number(wishes.patience, "patience", 1)
        if not rules.keys() & {"backprop", "perceptron"}:
            raise ZooError(f"`patience` stops `backprop` or `perceptron`, and not {listing(rules)}")
        if not _holds_out(wishes):
            raise ZooError("`patience` watches the loss on a holdout, and there is none", hint="give `holdout=0.2`")
    for name in ("class_weight", "sample_weight"):
        others = [rule for rule in rules if rule != "backprop" and (rule in SUPERVISED or "backprop" not in rules)]
        if getattr(wishes, name) is not None and others:
            raise ZooError(f"`{name}` is for `backprop`, and {listing(others)} cannot heed it")
    if wishes.callback is not None and not callable(wishes.callback):
        raise ZooError(f"`callback` must be a function of one argument, not {wishes.callback!r}")
    if wishes.resume and wishes.checkpoint is None:
        raise ZooError("`resume` goes on from a file, and none is named", hint="give the same `checkpoint=` as before")


def _holds_out(wishes: Wishes) -> bool:
    return bool(wishes.holdout) if isinstance(wishes.holdout, Real) else wishes.holdout is not None


def _examples(
    model: Model, x: Any, y: object, lengths: object, wishes: Wishes, supervised: bool
) -> tuple[Data, Holdout | None]:
    def fed(item: object) -> Feed:
        return feed_of(model, *by_layers(model, *unpacked(item), supervised))

    def weighted(feed: Feed) -> Feed:
        dtype = model.engine.backend.dtype
        if wishes.class_weight is not None:
            feed = with_class_weights(feed, wishes.class_weight, model.preparation.classes, dtype)
        return feed if wishes.sample_weight is None else with_row_weights(feed, wishes.sample_weight, dtype)

    data: Data
    held: Data | None = None
    graph, first_step, share = model.spec.graph, 0, wishes.holdout if isinstance(wishes.holdout, Real) else 0
    if (y is None or not isinstance(x, Sequence)) and are_batches(graph, x, supervised):
        _check_batches(y, lengths, wishes)
        data = Batches(x, lambda item: weighted(fed(item)))
    else:
        data = fed((x, y, lengths))
        if share:
            data, held, first_step = split(data, float(share), model.seed, wishes.shuffle)
            scorable(held)
        data = weighted(data)
    if _holds_out(wishes) and not share:
        with placed("in the holdout"):
            is_many = not isinstance(wishes.holdout, tuple) and are_batches(graph, wishes.holdout, supervised)
            held = Batches(wishes.holdout, lambda x: scorable(fed(x))) if is_many else scorable(fed(wishes.holdout))
    return data, None if held is None else Holdout(model.engine, held, model.preparation.scaling, first_step)


def _check_batches(y: object, lengths: object, wishes: Wishes) -> None:
    if y is not None or lengths is not None:
        raise ZooError("batches bring their own targets and lengths", hint="let each be `(x, y)` or `(x, y, lengths)`")
    if isinstance(wishes.holdout, Real) and wishes.holdout:
        raise ZooError("no fraction can be held out of batches", hint="give `holdout=(x, y)`, or batches of its own")
    if isinstance(wishes.class_weight, str):
        raise ZooError("classes cannot be balanced before all batches are seen", hint="give a dict of weights by class")
    if wishes.sample_weight is not None:
        raise ZooError("`sample_weight` goes with arrays, and not with batches")


def _check_passes(data: Data, holdout: Holdout | None, lessons: Sequence[tuple[Stage, Lesson]]) -> None:
    scored = sum(lesson.epochs for stage, lesson in lessons if stage.rule in SUPERVISED)
    if holdout and isinstance(holdout.data, Batches) and holdout.data.is_one_shot and scored > 1:
        raise ZooError("the holdout is an iterator, which gives its batches only once", hint=AGAIN_HINT)
    if not isinstance(data, Batches):
        return
    if rules := dict.fromkeys(stage.rule for stage, _ in lessons if stage.rule in NEED_ALL_AT_ONCE):
        raise ZooError(
            f"{listing(rules)} needs all the data at once, and cannot learn from batches", hint="give an array"
        )
    epochs = sum(lesson.epochs for _, lesson in lessons)
    if data.is_one_shot and epochs > 1:
        message = f"an iterator gives its batches only once, and there are {counted(epochs, 'epoch')}"
        raise ZooError(message, hint=f"{AGAIN_HINT}; or `epochs=1`")
    if data.is_one_shot and any(isinstance(x, Drill) and x.epochs and x.counts_steps for _, x in lessons):
        message = "an iterator gives its batches only once, and a rate that changes needs a pass to count them"
        raise ZooError(message, hint=f'{AGAIN_HINT}; or `schedule="constant"`')


def _origin(
    model: Model, stages: Sequence[Stage], data: Data, holdout: Holdout | None, wishes: Wishes
) -> dict[str, int]:
    """Each key ends the sentence "that run had". Of batches, only the first is compared."""
    spec, feeds = model.spec, [data.first, *([holdout.data.first] if holdout else [])]
    texts = [spec.bundle.prelude, *(source.text for source in spec.bundle.sources)]
    lines = [(stage.rule, sorted(stage.options.items()), sorted(stage.on or ())) for stage in stages]
    preparation = json.dumps(model.preparation.to_json(), sort_keys=True)
    return {
        "another spec, or other parameters": digest(*texts, spec.network, sorted(spec.params.items())),
        "another seed, target or dtype": digest(model.seed, model.target, model.engine.backend.dtype.name),
        "other training options": digest(lines, bool(wishes.shuffle), int(wishes.patience or 0)),
        "other data, or another holdout or weighting of it": digest(*feeds, preparation, sorted(spec.trends.items())),
    }
