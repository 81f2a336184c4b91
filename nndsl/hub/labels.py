"""What a classifier's config says of its classes."""

from nndsl.errors import ZooError
from nndsl.hub.repository import Settings

ANSWERS = {"single_label_classification": "softmax", "multi_label_classification": "sigmoid", "regression": "linear"}


def labels_of(config: Settings) -> list[str]:
    usual = {str(number): f"LABEL_{number}" for number in range(min(config.size("num_labels", 2), 2**20))}
    labels = config.get("id2label", dict[str, str], usual)
    if not labels or labels.keys() != set(map(str, range(len(labels)))):
        raise ZooError(f"`id2label` in {config.file} must number its labels from 0, with none left out")
    return [labels[str(number)] for number in range(len(labels))]


def answer_of(config: Settings) -> str:
    """The output's activation, as the pipelines of transformers choose it."""
    answer = config.choice("problem_type", ANSWERS, "single_label_classification")
    return "sigmoid" if answer == "softmax" and len(labels_of(config)) == 1 else answer
