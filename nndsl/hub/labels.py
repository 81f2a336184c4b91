"""What a classifier's config says of its classes."""

from collections import Counter

from nndsl.errors import ZooError
from nndsl.hub.repository import Settings

MOST_LABELS = 2**20  # so that a wrong count costs no memory before the weights refuse it
ANSWERS = {"single_label_classification": "softmax", "multi_label_classification": "sigmoid", "regression": "linear"}


def labels_of(config: Settings) -> list[str]:
    """A name that several classes have, as ImageNet's `crane`, gets the number of each."""
    names = _timm_labels(config) if "pretrained_cfg" in config.values else _labels(config)
    counts = Counter(names)
    return [name if counts[name] == 1 else f"{name} ({number})" for number, name in enumerate(names)]


def _timm_labels(config: Settings) -> list[str]:
    """Most of timm's models name none, and then their classes have numbers."""
    count = min(config.size("num_classes", 1000), MOST_LABELS)
    names: list[str] = config.get("label_names", list[str], list(map(str, range(count))))
    if len(names) != count:
        raise ZooError(f"{config.file} has {len(names):,} `label_names` for {count:,} classes")
    return names


def _labels(config: Settings) -> list[str]:
    usual = {str(number): f"LABEL_{number}" for number in range(min(config.size("num_labels", 2), MOST_LABELS))}
    labels = config.get("id2label", dict[str, str], usual)
    if not labels or labels.keys() != set(map(str, range(len(labels)))):
        raise ZooError(f"`id2label` in {config.file} must number its labels from 0, with none left out")
    return [labels[str(number)] for number in range(len(labels))]


def answer_of(config: Settings) -> str:
    """The output's activation, as the pipelines of transformers choose it."""
    answer = config.choice("problem_type", ANSWERS, "single_label_classification")
    return "sigmoid" if answer == "softmax" and len(labels_of(config)) == 1 else answer
