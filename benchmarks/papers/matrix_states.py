"""Language models whose state is a matrix, one step at a time.

Each takes tokens of (batch, time), and gives the logits of the next ones. The sizes come from the weights.
"""

from collections.abc import Callable, Mapping
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional as F

Weights = Mapping[str, Tensor]


def mamba(weights: Weights, tokens: Tensor) -> Tensor:
    """Gu and Dao (2023). As in their code, the input enters by Euler's step and the state decays exactly."""
    return _language_model(weights, tokens, _mamba_block)


def xlstm(weights: Weights, tokens: Tensor) -> Tensor:
    """Beck and others (2024), with mLSTM blocks alone."""
    return _language_model(weights, tokens, partial(_transformer_block, mixer=_mlstm))


def delta_net(weights: Weights, tokens: Tensor) -> Tensor:
    """Schlag, Irie and Schmidhuber (2021), with the convolutions, norms and decay of Yang and others (2024)."""
    return _language_model(weights, tokens, partial(_transformer_block, mixer=_delta_rule))


def _mamba_block(w: Weights, stream: Tensor) -> Tensor:
    normed = _layer_norm(w, "n", stream)
    x = _short_conv(w, "near", _linear(w, "n", "near", normed))
    sources = {"step": "narrow", "b": "near", "c": "near", "gate": "n"}
    step, b, c, gate = _ports(w, "scan", sources, narrow=F.linear(x, w["near->narrow"]), near=x, n=normed)
    a = -w["scan.log_rate"].exp()
    h = x.new_zeros(len(x), *a.shape)
    outputs = []
    for x_t, delta_t, b_t, c_t in _steps(x, F.softplus(step), b, c):
        h = (delta_t[..., None] * a).exp() * h + (delta_t * x_t)[..., None] * b_t[:, None]
        outputs.append(_times(h, c_t))
    y = torch.stack(outputs, 1) + w["scan.skip"] * x
    return stream + _linear(w, "scan", "y", y * F.silu(gate))


def _mlstm(w: Weights, x: Tensor) -> Tensor:
    sources = {"q": "near", "k": "near", "v": "n1", "i": "near", "f": "near", "o": "n1"}
    q, k, v, log_i, f, o = _ports(w, "memory", sources, near=_short_conv(w, "near", x), n1=x)
    heads = f.shape[-1]
    size = x.shape[-1] // heads
    q, k, v = (each.unflatten(-1, (heads, size)) for each in (q, k / size**0.5, v))
    c, n, m = x.new_zeros(len(x), heads, size, size), x.new_zeros(len(x), heads, size), x.new_zeros(len(x), heads, 1)
    outputs = []
    for q_t, k_t, v_t, log_i_t, log_f_t in _steps(q, k, v, log_i[..., None], F.logsigmoid(f)[..., None]):
        before, m = m, torch.maximum(log_f_t + m, log_i_t)
        i_t, f_t = (log_i_t - m).exp(), (log_f_t + before - m).exp()
        c = f_t[..., None] * c + _outer(i_t * v_t, k_t)
        n = f_t * n + i_t * k_t
        outputs.append(_times(c, q_t) / torch.maximum((n * q_t).sum(-1, keepdim=True).abs(), (-m).exp()))
    return o.sigmoid() * _head_norm(torch.stack(outputs, 1))


def _delta_rule(w: Weights, x: Tensor) -> Tensor:
    beta, alpha = (gate.sigmoid() for gate in _ports(w, "memory", {"rate": "n1", "keep": "n1"}, n1=x))
    q, k, v = (_short_conv(w, name, _linear(w, "n1", name, x)).unflatten(-1, (beta.shape[-1], -1)) for name in "qkv")
    q, k = (each * (each.square().sum(-1, keepdim=True) + 1e-6).rsqrt() for each in (q, k))
    s = x.new_zeros(len(x), *v.shape[2:], k.shape[-1])
    outputs = []
    for q_t, k_t, v_t, alpha_t, beta_t in _steps(q, k, v, alpha[..., None, None], beta[..., None]):
        s = alpha_t * s
        s = s - _outer(beta_t * (_times(s, k_t) - v_t), k_t)
        outputs.append(_times(s, q_t))
    return _head_norm(torch.stack(outputs, 1))


def _language_model(w: Weights, tokens: Tensor, block: Callable[[Weights, Tensor], Tensor]) -> Tensor:
    x = F.embedding(tokens, w["character->embedded"].T) + w["embedded.bias"]
    for number in range(sum(key.endswith(".y.bias") for key in w)):
        path = f"body.{number}."
        x = block({key.replace(path, ""): weight for key, weight in w.items() if key.startswith(path)}, x)
    return _linear(w, "n", "following", _layer_norm(w, "n", x))


def _transformer_block(w: Weights, x: Tensor, mixer: Callable[[Weights, Tensor], Tensor]) -> Tensor:
    x = x + _linear(w, "memory", "mixed", mixer(w, _layer_norm(w, "n1", x)))
    return x + _linear(w, "wide", "y", _linear(w, "n2", "wide", _layer_norm(w, "n2", x)).relu())


def _short_conv(w: Weights, name: str, x: Tensor) -> Tensor:
    """A causal convolution of each channel by itself. The first tap is the present step's."""
    taps = w[f"{name}.w"]
    padded = F.pad(x.mT, (len(taps) - 1, 0))
    return F.silu(F.conv1d(padded, taps.flip(0).T[:, None], groups=taps.shape[1]).mT)


def _linear(w: Weights, source: str, target: str, x: Tensor) -> Tensor:
    return F.linear(x, w[f"{source}->{target}"], w[f"{target}.bias"])


def _ports(w: Weights, layer: str, sources: dict[str, str], **values: Tensor) -> list[Tensor]:
    """Each port's projection of its own source. The layer's one bias holds theirs, in this order."""
    matrices = [w[f"{source}->{layer}.{port}"] for port, source in sources.items()]
    biases = w[f"{layer}.bias"].split([len(matrix) for matrix in matrices])
    return list(map(F.linear, map(values.get, sources.values()), matrices, biases))


def _layer_norm(w: Weights, name: str, x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], w[f"{name}.scale"], w[f"{name}.shift"])


def _head_norm(heads: Tensor) -> Tensor:
    return F.rms_norm(heads, heads.shape[-1:], eps=1e-5).flatten(-2)


def _steps(*sequences: Tensor) -> zip:
    return zip(*(sequence.unbind(1) for sequence in sequences), strict=True)


def _outer(column: Tensor, row: Tensor) -> Tensor:
    return column[..., None] * row[..., None, :]


def _times(matrix: Tensor, vector: Tensor) -> Tensor:
    return (matrix @ vector[..., None])[..., 0]
