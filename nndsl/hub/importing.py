"""Finds a checkpoint's family, and makes of it what a model file holds."""

from collections.abc import Callable

from nndsl.errors import ZooError, error_context, listing
from nndsl.files import PathLike
from nndsl.hub import decoders, encoders
from nndsl.hub.recipe import Recipe
from nndsl.hub.repository import Repository
from nndsl.runtime.inputs.preparation import Preparation
from nndsl.runtime.model_file import SavedModel

ENCODERS = {
    "Bert": encoders.bert,
    "DistilBert": encoders.distilbert,
    "Roberta": encoders.roberta,
    "XLMRoberta": encoders.roberta,
}
ENCODER_HEADS = ("Model", "ForMaskedLM", "ForSequenceClassification")
ARCHITECTURES: dict[str, Callable[[Repository], Recipe]] = {
    **{family + head: recipe for family, recipe in ENCODERS.items() for head in ENCODER_HEADS},
    "GPT2LMHeadModel": decoders.gpt2,
    "LlamaForCausalLM": decoders.llama,
}


def pretrained(name: PathLike, revision: str | None = None) -> SavedModel:
    """All that the configs can refuse is refused before the weights are downloaded."""
    repository = Repository(name, revision)
    if repository.config.values.get("auto_map"):
        raise repository.config.unsupported("auto_map", "it asks for code from the repository, which is never run")
    repository.config.require(quantization_config=None)
    if repository.architecture not in ARCHITECTURES:
        message = f"{name} has the architecture `{repository.architecture}`, which is not supported"
        raise ZooError(message, hint=f"choose from {listing(ARCHITECTURES, len(ARCHITECTURES))}")
    recipe = ARCHITECTURES[repository.architecture](repository)
    with error_context(f"with the sizes in {repository.config.file}"):
        spec = recipe.written()
        graph = spec.graph
    return SavedModel(spec, recipe.weights(graph, repository.tensors(), repository.name), Preparation(), 0, None)
