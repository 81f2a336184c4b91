"""Finds a checkpoint's family, and makes of it what a model file holds."""

from collections.abc import Callable

from nndsl.errors import ZooError, error_context, listing
from nndsl.files import PathLike
from nndsl.graph.ir import Graph
from nndsl.hub import decoders, encoders, vision
from nndsl.hub.labels import labels_of
from nndsl.hub.photos import photo_settings
from nndsl.hub.recipe import Recipe
from nndsl.hub.repository import Repository
from nndsl.hub.texts import tokenizer_of
from nndsl.runtime.inputs.preparation import Preparation, Scaling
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
    "ViTModel": vision.vit,
    "ViTForImageClassification": vision.vit,
    "Dinov2Model": vision.dinov2,
    "ResNetForImageClassification": vision.resnet,
    **dict.fromkeys(vision.TIMM_RESNETS, vision.timm_resnet),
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
    preparation = _preparation(repository, graph)
    return SavedModel(spec, recipe.weights(graph, repository.tensors(), repository.name), preparation, 0, None)


def _preparation(repository: Repository, graph: Graph) -> Preparation:
    preparation = Preparation()
    (layer,), (output,) = graph.inputs, graph.outputs
    if layer.cell.encoding == "tokens":
        preparation.tokenizer = tokenizer_of(repository, graph)
    else:
        _, preparation.framing, pixels = photo_settings(repository)
        preparation.scaling[layer.name] = Scaling(*pixels.scaling(0, len(layer.sizes)))
    if output.name == "label" and output.sizes[0] > 1 and output.cell.final_function in ("softmax", "sigmoid"):
        preparation.classes[output.name] = labels_of(repository.config)
    return preparation
