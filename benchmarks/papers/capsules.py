"""The capsule network of Sabour, Frosst and Hinton (2017) in PyTorch, with weights by nndsl's keys."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn.functional import conv2d


def capsule(weights: Mapping[str, Tensor], images: Tensor) -> Tensor:
    """The length of each class's capsule, after three iterations of the paper's Procedure 1."""
    edges = conv2d(images, weights["image->edges"], weights["edges.bias"]).relu()
    features = conv2d(edges, weights["edges->features"], weights["features.bias"], stride=2).relu()
    primary = conv2d(features, weights["features->primary"], weights["primary.bias"], stride=2)
    transform = weights["parents.transform"]
    children, parts = transform.shape[:2]
    votes = torch.einsum("bip,ipjq->bijq", _squash(primary.reshape(-1, parts, children).mT), transform)
    logits = votes.new_zeros(votes.shape[:3])
    for iteration in range(3):
        parents = _squash((logits.softmax(2)[..., None] * votes).sum(1))
        if iteration < 2:
            logits = logits + (votes * parents[:, None]).sum(3)
    return _length(parents)[..., 0]


def margin_loss(lengths: Tensor, classes: Tensor) -> Tensor:
    """The paper's equation 4, summed over the classes and averaged over the batch."""
    present = classes[:, None] == torch.arange(lengths.shape[1], device=lengths.device)
    return torch.where(present, (0.9 - lengths).relu() ** 2, 0.5 * (lengths - 0.1).relu() ** 2).sum(1).mean()


def _squash(vectors: Tensor) -> Tensor:
    length = _length(vectors)
    return length**2 / (1 + length**2) * vectors / length


def _length(vectors: Tensor) -> Tensor:
    """With the spec's small term, which keeps the slope finite at 0."""
    return (vectors.square().sum(-1, keepdim=True) + 1e-9).sqrt()
