"""The neural Turing machine and the differentiable neural computer in PyTorch, step by step as their papers give them.

Each takes weights by nndsl's keys and inputs of (batch, time, channels), and gives the chance of each output bit.
"""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor
from torch.nn.functional import linear, softplus

Weights = Mapping[str, Tensor]


def neural_turing_machine(weights: Weights, x: Tensor, slots: int = 48) -> Tensor:
    """Graves, Wayne and Danihelka (2014), equations 2 to 9, with a head that writes and then one that reads."""
    word = weights["memory->y"].shape[1]
    memory = x.new_full((len(x), slots, word), 1e-6)
    focus = x.new_zeros(len(x), 2, slots)
    focus[..., 0] = 1

    def access(interface: Tensor) -> Tensor:
        nonlocal memory, focus
        keys, strengths, gates, shifts, sharpness, erase, add = interface.split([2 * word, 2, 2, 6, 2, word, word], 1)
        content = _by_content(memory, keys, softplus(strengths))
        gated = torch.lerp(focus, content, gates.sigmoid()[..., None])
        shifts = shifts.unflatten(1, (2, 3)).softmax(2)
        shifted = sum(shifts[..., [place]] * gated.roll(by, 2) for place, by in enumerate((-1, 0, 1)))
        powers = (shifted + 1e-12) ** (1 + softplus(sharpness))[..., None]
        focus = powers / powers.sum(2, keepdim=True)
        memory = _written(memory, focus[:, 0], erase.sigmoid(), add.tanh())
        return (focus[:, 1:] @ memory).flatten(1)

    return _controlled(weights, x, access)


def differentiable_neural_computer(weights: Weights, x: Tensor, slots: int = 32, heads: int = 1) -> Tensor:
    """Graves and others (2016), as in its Methods, with one layer in the controller."""
    word = weights["memory->y"].shape[1] // heads
    memory, link = x.new_zeros(len(x), slots, word), x.new_zeros(len(x), slots, slots)
    usage, write, precedence = x.new_zeros(3, len(x), slots)
    reads = x.new_zeros(len(x), heads, slots)
    off_diagonal = 1 - torch.eye(slots, dtype=x.dtype, device=x.device)

    def access(interface: Tensor) -> Tensor:
        nonlocal memory, link, usage, write, precedence, reads
        writing, reading = interface.tensor_split([3 * word + 3], 1)
        key, strength, erase, add, allocate, gate = writing.split([word, 1, word, word, 1, 1], 1)
        keys, strengths, free, modes = reading.split([heads * word, heads, heads, 3 * heads], 1)

        retention = (1 - free.sigmoid()[..., None] * reads).prod(1)
        usage = (usage + write - usage * write) * retention
        content = _by_content(memory, key, 1 + softplus(strength))[:, 0]
        write = gate.sigmoid() * torch.lerp(content, _allocation(usage), allocate.sigmoid())
        memory = _written(memory, write, erase.sigmoid(), add)

        rows, columns = write[:, :, None], write[:, None, :]
        link = ((1 - rows - columns) * link + rows * precedence[:, None, :]) * off_diagonal
        precedence = (1 - write.sum(1, keepdim=True)) * precedence + write

        ways = torch.stack([reads @ link, _by_content(memory, keys, 1 + softplus(strengths)), reads @ link.mT], 2)
        reads = (modes.unflatten(1, (heads, 3, 1)).softmax(2) * ways).sum(2)
        return (reads @ memory).flatten(1)

    return _controlled(weights, x, access)


def _allocation(usage: Tensor) -> Tensor:
    """Goes down the free list, which has the slots from the least used to the most."""
    ascending, free_list = usage.sort(dim=1, stable=True)
    earlier = torch.cat([torch.ones_like(usage[:, :1]), ascending[:, :-1]], 1).cumprod(1)
    return torch.zeros_like(usage).scatter(1, free_list, (1 - ascending) * earlier)


def _by_content(memory: Tensor, keys: Tensor, strengths: Tensor) -> Tensor:
    """Weightings of (batch, heads, slots), by the cosine between each head's key and each slot."""
    keys = keys.unflatten(1, (-1, memory.shape[2]))
    squares = keys.square().sum(2)[:, :, None] * memory.square().sum(2)[:, None, :]
    return (strengths[..., None] * (keys @ memory.mT) / (squares + 1e-6).sqrt()).softmax(2)


def _written(memory: Tensor, weighting: Tensor, erase: Tensor, add: Tensor) -> Tensor:
    return memory * (1 - weighting[:, :, None] * erase[:, None]) + weighting[:, :, None] * add[:, None]


def _controlled(weights: Weights, x: Tensor, access: Callable[[Tensor], Tensor]) -> Tensor:
    """Runs an LSTM that sees what was last read. `access` takes its interface vector, and gives what is read."""
    h, c = x.new_zeros(2, len(x), weights["controller->y"].shape[1])
    read = x.new_zeros(len(x), weights["memory->y"].shape[1])
    logits = []
    for fed in linear(x, weights["x->controller"], weights["controller.bias"]).unbind(1):
        gates = fed + linear(h, weights["controller@1->controller"]) + linear(read, weights["memory@1->controller"])
        i, f, g, o = gates.chunk(4, 1)
        c = f.sigmoid() * c + i.sigmoid() * g.tanh()
        h = o.sigmoid() * c.tanh()
        read = access(linear(h, weights["controller->memory"], weights["memory.bias"]))
        logits.append(linear(h, weights["controller->y"], weights["y.bias"]) + linear(read, weights["memory->y"]))
    return torch.stack(logits, 1).sigmoid()
