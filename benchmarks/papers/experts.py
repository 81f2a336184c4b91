"""The sparsely-gated mixture of experts of Shazeer and others (2017), in which an expert sees only its own examples."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional as F


def mixture_of_experts(weights: Mapping[str, Tensor], x: Tensor, noise: Tensor | float = 0) -> tuple[Tensor, Tensor]:
    """The logits, and the importance loss before its factor. In training, `noise` is normal, of (batch, experts)."""
    second = weights["mixture.w"]
    count, width, _ = second.shape
    rows = [width] * count + [count, count]
    *firsts, score, spread = zip(weights["x->mixture"].split(rows), weights["mixture.bias"].split(rows), strict=True)
    best, chosen = (F.linear(x, *score) + noise * F.softplus(F.linear(x, *spread))).topk(min(2, count))
    gates = x.new_zeros(len(x), count).scatter(1, chosen, best.softmax(1))
    mixed = x.new_zeros(len(x), second.shape[-1])
    for expert, first in enumerate(firsts):
        examples, _ = torch.where(chosen == expert)
        answers = F.linear(x[examples], *first).relu() @ second[expert]
        mixed = mixed.index_add(0, examples, gates[examples, expert, None] * answers)
    importance = gates.sum(0)
    variation = importance.var(correction=0) / importance.mean() ** 2
    return F.linear(mixed, weights["mixture->y"], weights["y.bias"]), variation
