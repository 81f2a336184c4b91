"""Reports how good a model is: its scores, its confusion matrix, and how its training went."""

import shutil
import sys
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import groupby
from typing import Any

import numpy as np

from nndsl.cli.terminal import GAP, column_widths, note, say, show, show_json, show_table
from nndsl.data.metrics import RMSE, Accuracy, CrossEntropy, ErrorToSignal, ExactMatch, Score
from nndsl.data.notes import quoted
from nndsl.data.tables.schema import Schema
from nndsl.data.training import Split, Trial
from nndsl.data.windows import takes_whole_series
from nndsl.data.writers.files import inert
from nndsl.draw.charts import Series, Subplot, write_chart
from nndsl.errors import counted
from nndsl.graph.learning import rules_of
from nndsl.graph.rules import DEFAULT_RULE, RuleTraits
from nndsl.model import Model
from nndsl.training.history import History

WIDTH_OF_A_PIPE = 120
MISTAKES_NAMED = 3
DOMINANT_SHARE = 0.75  # of the rows, from which one class makes accuracy misleading


def show_scores(scores: Mapping[str, Score], prefix: str = "", with_confusion: bool = False) -> None:
    for name, score in scores.items():
        show(f"{prefix}{name}: {score}" if len(scores) > 1 else f"{prefix}{score}")
    for name, score in scores.items():
        if with_confusion and isinstance(score, Accuracy):
            show(f"\n{name}" if len(scores) > 1 else "")
            _show_confusion(score)


def scores_as_json(scores: Mapping[str, Score]) -> dict[str, Any]:
    def fields(score: Score) -> dict[str, Any]:
        match score:
            case Accuracy():
                confusion = dict(zip(("true", "predicted", "counts"), score.confusion(), strict=True))
                own = {"accuracy": score.right / score.count, "right": score.right, "confusion": confusion}
                baseline = "majority"
            case RMSE():
                own = {"rmse": score.rmse}
                baseline = "last step" if score.means is None else "mean"
            case ErrorToSignal():
                own = {"esr": score.ratio}
                baseline = "dry at the best gain"
            case CrossEntropy():
                own = {"nats": score.nats, "unit": score.unit, "impossible": score.impossible}
                baseline = "frequency"
            case ExactMatch():
                return {"accuracy": score.right / score.count} | asdict(score)
            case _:
                return asdict(score)
        return own | {"count": score.count, "baseline": score.baseline, "baseline_kind": baseline}

    return {name: fields(score) for name, score in scores.items()}


def _show_confusion(score: Accuracy) -> None:
    """Prints a matrix, with numbers for the classes if their names are too wide; failing that, a line per class."""
    true, chosen, counts = score.confusion()
    if not sys.stdout.isatty():
        true, chosen = (list(map(inert, names)) for names in (true, chosen))
    room = shutil.get_terminal_size().columns if sys.stdout.isatty() else WIDTH_OF_A_PIPE
    if (1 + len(GAP)) * len(chosen) < room:  # else not even single digits would fit
        numbers = [f"#{place + 1}" for place in range(max(counts.shape))]
        numbered = [f"{number} {name}" for number, name in zip(numbers, true, strict=False)]
        for side, top in (true, chosen), (numbered, numbers[: len(score.classes)] + chosen[len(score.classes) :]):
            lines = ([name, *map(str, row)] for name, row in zip(side, counts.tolist(), strict=True))
            rows = [["true \\ predicted", *top], *lines]
            if sum(width + len(GAP) for width in column_widths(rows)) <= room + len(GAP):
                show_table(rows, [False] + [True] * len(top))
                return
    rows = [["true", "right", "of", "taken for"]]
    for place, (name, row) in enumerate(zip(true, counts, strict=True)):
        right = int(row[place]) if place < len(score.classes) else 0
        wrong = [at for at in np.flatnonzero(row) if at != place or not right]
        mistakes = [f"{chosen[at]} ({row[at]})" for at in sorted(wrong, key=lambda at: -row[at])]
        if len(mistakes) > MISTAKES_NAMED:
            mistakes[MISTAKES_NAMED:] = [f"{len(wrong) - MISTAKES_NAMED} more"]
        if row.any():
            rows.append([name, str(right), str(row.sum()), ", ".join(mistakes)])
    show_table(rows, [False, True, True, False])


def report_training(model: Model, trial: Trial, options: Namespace) -> None:
    graph = model.spec.graph
    history = trial.history
    rules = rules_of(graph)
    is_held_out = model.seen.complete
    if not options.json:
        show(f"trained on {_amount(model, trial.split)}{_summary(history, rules)}")
        show_scores(trial.scores, "held out: " if is_held_out else "left out of this run: ")
        if trial.split.holdout and not trial.scores:
            note(f"`{graph.name}` has no targets, so the rows that were held out have no score")
        if trial.scores and not is_held_out:
            note("this model has no record of its earlier training rows, so that score may be on some of them")
        could_weigh = not options.class_weight and all(rule.descends_loss for rule in rules.values())
        for name, score in trial.scores.items():
            if isinstance(score, Accuracy) and (caution := _imbalance(score)):
                advice = "; `--class-weight balanced` makes rare classes count for more" if could_weigh else ""
                note(f"{name}: {caution}{advice}" if len(trial.scores) > 1 else caution + advice)
    say(f"wrote {options.output}")
    if options.plot:
        write_chart(options.plot, graph.title or graph.name, list(_learning_curves(history, rules)))
        say(f"wrote {options.plot}")
    if options.json:
        result = {"model": options.output, "rows": len(trial.split.rows), "epochs": len(history.loss)}
        loss = history.loss[-1] if history.loss else None
        result |= {"loss": loss, "scores": scores_as_json(trial.scores), "held_out": bool(trial.scores) and is_held_out}
        show_json(result | {"history": asdict(history)})


def _amount(model: Model, split: Split) -> str:
    if not model.spec.graph.inputs:
        return "its own activity"
    if not (window := Schema.of(model.preparation).window):
        has_steps = any(layer.per_step for layer in model.spec.graph.inputs)
        return counted(len(split.rows), "pair" if model.preparation.texts else "sequence" if has_steps else "row")
    if rate := model.preparation.sample_rate:
        return f"{len(split.rows) / rate:,.1f} s at {rate:,} Hz in windows of {counted(window, 'sample')}"
    if takes_whole_series(model.spec.graph):
        return counted(len(split.rows), "step")
    return f"{counted(len(split.training), 'window')} of {counted(window, 'step')}"


def _imbalance(score: Accuracy) -> str | None:
    """A caution for when one class has most of the rows, which makes accuracy misleading."""
    common, rows = score.majority
    if not (0 <= common < len(score.classes) and DOMINANT_SHARE * score.count <= rows < score.count):
        return None
    found = score.right - score.pairs[common, common]
    always = f"always answering {quoted(score.classes[common])} would score {score.baseline:.2%}"
    return f"{always}; of the other classes, the model gets {found:,} of {score.count - rows:,} right"


def _train_lines(history: History) -> Iterator[tuple[str, list[list[int]]]]:
    """The rule of each `train` line, and its epochs: in several parts, if it trains one layer after another."""
    for _, line in groupby(range(len(history.loss)), lambda epoch: history.parts[epoch][0]):
        parts = [list(part) for _, part in groupby(line, history.parts.__getitem__)]
        yield history.rules[parts[0][0]], parts


def _summary(history: History, rules: Mapping[str, RuleTraits]) -> str:
    """What follows "trained on 100 rows"."""
    phrases = []
    lines = list(_train_lines(history))
    for rule, parts in lines:
        traits = rules[rule]
        by = f" by `{rule}`" if rule != DEFAULT_RULE or len(lines) > 1 else ""
        epochs = f" for {counted(sum(map(len, parts)), 'epoch')}" if "epochs" in traits.options else ""
        phrases.append(f"{by}{epochs}, {traits.loss} {history.loss[parts[-1][-1]]:.4g}{traits.loss_note}")
    ending = "" if history.converged else "; it did not converge"
    if best := history.best_epoch:
        ending += f"\n{'stopped early, and ' if history.stopped else ''}kept the weights of epoch {best:,}"
        ending += f", with the lowest validation loss: {history.watched_loss[best - 1]:.4g}"
    return (";\nthen".join(phrases) or " for 0 epochs") + ending


def _learning_curves(history: History, rules: Mapping[str, RuleTraits]) -> Iterator[Subplot]:
    """A panel for each `train` line, since no two rules measure the same thing, and one for its holdout score."""

    def line(name: str, values: Sequence[float | None], epochs: Sequence[int]) -> Series:
        return Series(name, range(1, len(epochs) + 1), np.array([values[epoch] for epoch in epochs], float))

    for rule, parts in _train_lines(history):
        epochs = parts[-1]
        lines = [line(f"part {number}", history.loss, part) for number, part in enumerate(parts, 1)]
        is_scored = history.holdout_loss and history.holdout_loss[epochs[-1]] is not None
        if is_scored and rules[rule].descends_loss:  # else the two losses measure different things
            lines = [line("training", history.loss, epochs), line("holdout", history.holdout_loss, epochs)]
        if history.validation_loss and rules[rule].descends_loss:
            lines[0] = line("training", history.loss, epochs)
            lines.append(line("validation", history.validation_loss, epochs))
        title = f"{rule}: ends at {history.loss[epochs[-1]]:.4g}"
        yield Subplot(title, "epoch", rules[rule].loss, lines, may_be_logarithmic=True)
        if is_scored and history.holdout_score[epochs[-1]] is not None:
            kept = history.best_epoch - 1 if history.best_epoch and history.best_epoch - 1 in epochs else epochs[-1]
            score = f"{history.score_name} {history.holdout_score[kept]:.4g}"
            title = f"holdout: {score} after epoch {kept - epochs[0] + 1}"
            yield Subplot(title, "epoch", history.score_name or "", [line("holdout", history.holdout_score, epochs)])
