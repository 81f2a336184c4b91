"""The steps of fine-tuning, for `nndsl train` and `nndsl.fine_tune`. Nothing here prints.

The head is always trained first, with the rest frozen. The gradients of a random head would otherwise distort the
pretrained features (Kumar and others, 2022, "Fine-tuning can distort pretrained features").
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import replace
from typing import Any

from nndsl.data.dataset import DataOptions, Dataset, LoadContext
from nndsl.data.notes import Note, quoted
from nndsl.data.preprocessing import fit_classes
from nndsl.data.tables.schema import Schema
from nndsl.data.training import Trial, check_options, decide_outputs, fit_split, for_rows, prepare_fine_tuning, scored
from nndsl.errors import ZooError
from nndsl.graph.ir import Augmentation
from nndsl.graph.spec import Spec
from nndsl.model import Model
from nndsl.runtime.delays import WeightValues
from nndsl.runtime.inputs.pixels import SCALING_HINT
from nndsl.runtime.inputs.preparation import Preparation, Scaling
from nndsl.runtime.model_file import SavedModel
from nndsl.training.history import History
from nndsl.tuning.backbone import Backbone, last_blocks
from nndsl.tuning.probe import probe_spec, train_head

HEAD = "head"
ALL = "all"
OPTIMIZER = "adam(5e-5)"
"""For pretrained weights: the top of the range that BERT's authors give, and small enough for a frozen batch norm."""
SHARED_KEYWORDS = ("class_weight", "sample_weight", "patience", "shuffle", "progress")
"""Those of `fit` that hold for both stages. The others are for the last."""


def is_pretrained(model: Model) -> bool:
    """Whether it is as it came from the hub, so that its head is for another task than the user's."""
    preparation = model.preparation
    return bool(preparation.tokenizer or preparation.framing) and not len(model.seen.fingerprints)


def fine_tuned(
    source: Model,
    read: Callable[[LoadContext], Dataset],
    options: DataOptions,
    tune: object,
    note: Note,
    **keywords: Any,
) -> tuple[Model, Trial]:
    """A new model, trained with these keywords of `fit`. `tune` is `HEAD`, a number of blocks, or `ALL`."""
    if not (tune in (HEAD, ALL) or (type(tune) is int and tune >= 0)):
        raise ZooError(f'`tune` is "{HEAD}", a number of blocks, or "{ALL}", not {tune!r}')
    backbone = Backbone(source.spec)
    graph = backbone.with_head("softmax").graph
    trained = [backbone.head]
    if tune not in (HEAD, 0):
        trained = last_blocks(graph, backbone.head, tune if isinstance(tune, int) else None)
        keywords = {"optimizer": OPTIMIZER, **keywords}
    preparation = _for_inputs(source)
    dataset = read(LoadContext.of(graph, options, preparation, note, is_training=True))
    check_options(graph, dataset, options)
    if dataset.is_series:
        raise ZooError(f"a new head gives one answer for each example, and {dataset.path} is read as one series")
    schema = dataset.schema
    if both := [column.name for column in schema.columns if column.name in schema.predicted]:
        raise ZooError(f"{quoted(*both)} is an input of this model, so it cannot be the target too")
    replace(Schema.of(preparation), columns=schema.columns, predicted=schema.predicted).save_in(preparation)
    preparation.scaling |= _imported_scaling(source, dataset)
    probe = _sibling(source, SavedModel(probe_spec(backbone), {}, Preparation(), source.seed, None))
    decide_outputs(probe, dataset, options, note)
    spec = _with_sized_head(backbone, probe.spec.params.get("answer", "softmax"), dataset, options, preparation, note)
    kept = {key: source.weights[key] for key, weight in spec.graph.weights.items() if weight.layer != backbone.head}
    kept = WeightValues(kept, source.delays)
    model = _sibling(source, SavedModel(spec, kept, preparation, source.seed, None, seen=deepcopy(source.seen)))
    del kept
    parts = prepare_fine_tuning(model, dataset, options, note)
    keywords = for_rows(keywords, dataset, parts.rows)
    # With no epoch, `fit` refuses what it would refuse later, before any feature is computed, and records the rows.
    fit_split(model, parts, note, **keywords | {"epochs": 0, "checkpoint": None, "resume": False, "progress": False})
    augment = keywords.get("augment")
    if len(trained) == 1 and (augment is None or spec.option("augment", augment) == Augmentation()):
        own = {name: value for name, value in keywords.items() if name not in ("checkpoint", "resume", "augment")}
        return model, train_head(model, probe, backbone, parts, note, **own)
    shared = {name: keywords[name] for name in SHARED_KEYWORDS if name in keywords}
    first = train_head(model, probe, backbone, parts, note, **shared).history
    return model, scored(model, parts, _joined(first, fit_split(model, parts, note, **{"on": trained, **keywords})))


def _sibling(source: Model, saved: SavedModel) -> Model:
    """On the same target, and with the same type and threads."""
    return Model.of(saved, source.target, None, source.saved().dtype, source.engine.backend.threads)


def _for_inputs(source: Model) -> Preparation:
    """Its preparation, without what was about the old head."""
    preparation = deepcopy(source.preparation)
    inputs = {layer.name for layer in source.spec.graph.inputs}
    preparation.scaling = {name: found for name, found in preparation.scaling.items() if name in inputs}
    preparation.classes = {}
    if preparation.columns:
        replace(Schema.of(preparation), predicted=()).save_in(preparation)
    return preparation


def _imported_scaling(source: Model, dataset: Dataset) -> dict[str, Scaling]:
    """An ONNX model's edges describe its old head too, so they go. How they scaled pixels becomes a plain scaling."""
    found = {}
    for edge in source.edges.inputs if source.edges else ():
        if not edge.keeps_order:
            raise ZooError(f"this model rearranges `{edge.name}`, so it cannot take a new head")
        layer = source.spec.graph.layers[edge.layers[0]]
        values = dataset.inputs.get(layer.name) if isinstance(dataset.inputs, dict) else None
        if dataset.files or (edge.is_image and values is not None and values.dtype.kind in "iu"):
            if not (pixels := edge.pixels):
                raise ZooError(
                    f"this model does not say how the pixels of {dataset.path} are scaled", hint=SCALING_HINT
                )
            centre, spread = pixels.scaling(pixels.channel_axis(layer.name, layer.sizes), len(layer.sizes))
            found[layer.name] = Scaling(centre, spread)
    return found


def _with_sized_head(
    backbone: Backbone, activation: str, dataset: Dataset, options: DataOptions, preparation: Preparation, note: Note
) -> Spec:
    """Also names the classes. As for any model that has its weights, they come from all rows."""
    preparation.classes = fit_classes(backbone.with_head(activation).graph, dataset, options, slice(None), note)
    targets = dataset.targets[backbone.head]
    if targets.ndim > 2:
        raise ZooError(f"a new head gives a class or a row of numbers, not {list(targets.shape[1:])} for each example")
    return backbone.with_head(activation, len(preparation.classes.get(backbone.head, ())) or targets[0].size)


def _joined(first: History, second: History) -> History:
    """As if they were two `train` lines of one `fit`."""
    second = replace(second, parts=[(1, 0)] * len(second.parts))
    lists = {name: value + getattr(second, name) for name, value in vars(first).items() if isinstance(value, list)}
    best = second.best_epoch and len(first.loss) + second.best_epoch
    return replace(first, **lists, best_epoch=best, stopped=second.stopped)
