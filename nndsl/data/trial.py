"""What `train` and `sweep` share: read a file of data once, then train a spec on it. Nothing here prints."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

from nndsl.data.choices import Choices
from nndsl.data.dataset import Dataset, with_folders
from nndsl.data.inputs import Targets, column_names, with_targets
from nndsl.data.learning import Split, prepare, prepare_again
from nndsl.data.notes import Note
from nndsl.data.pieces import whole
from nndsl.data.prediction import predict
from nndsl.data.recipe import Recipe
from nndsl.data.scores import Score, scores
from nndsl.data.teaching import fit, watched
from nndsl.graph.ir import Graph
from nndsl.runtime.history import History
from nndsl.runtime.model import Model
from nndsl.runtime.preparation import Preparation


class DataOptions(Targets, Protocol):
    """The options of `nndsl train` that concern its data."""

    data: Path
    columns: Sequence[str]
    ignore: Sequence[str]
    holdout: float
    window: int | None
    classes: bool
    trend: int | None
    by: str | None


@dataclass(frozen=True)
class Material:
    """A file's content, and how it is to be used. It pickles, and training does not change it.

    If it `is_further`, it is for a model that has been trained, and is read as that model's first data was.
    """

    dataset: Dataset
    choices: Choices
    is_further: bool = False


@dataclass(frozen=True)
class Trial:
    """`scores` are those of the holdout, by output or column, and empty if there is none."""

    model: Model
    split: Split
    history: History
    scores: Mapping[str, Score]


def read_material(graph: Graph, options: DataOptions, note: Note, trained: Preparation | None = None) -> Material:
    recipe = Recipe.of(trained) if trained else Recipe(window=options.window, by=options.by)
    pieces = whole(graph, options.data, note, recipe)
    (dataset,) = with_targets(pieces, graph, options, recipe, trained.classes if trained else {}, note)
    dataset = with_folders(dataset, graph, trained.classes if trained else {}, note)
    columns, ignore = column_names(dataset, options.columns), column_names(dataset, options.ignore)
    choices = Choices(columns, ignore, options.holdout, options.window, options.classes, options.trend, options.by)
    return Material(dataset, choices, trained is not None)


def run_trial(model: Model, material: Material, note: Note, **options: Any) -> Trial:
    """Trains the model, with these keywords of `Model.fit`."""
    split = (prepare_again if material.is_further else prepare)(model, material.dataset, material.choices, note)
    history = fit(model, split.training, note, watched(model, split), **options)
    found = scores(model, split.holdout, predict(model, split.holdout), split.warm_up) if split.holdout else {}
    return Trial(model, split, history, found)
