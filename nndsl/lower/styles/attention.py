"""`attention`."""

from nndsl.graph.styles.attention import Attention
from nndsl.lower.shapes import Sizes, flattened
from nndsl.lower.styles.base import Matrix, Source, arrange, carry
from nndsl.tensor.bands import UNLIMITED, AttentionForward, Band
from nndsl.tensor.contractions import Product
from nndsl.tensor.program import Array, Tensor


@arrange.register
def _arrange_projection(style: Attention, weight: Array, source: Sizes, target: Sizes, ports: int) -> list[Array]:
    return list(weight.reshape(-1, target[0], weight.shape[1]).swapaxes(1, 2))


@carry.register
def _carry_attention(style: Attention, source: Source, target: Sizes, weights: list[Matrix]) -> list[Tensor]:
    x, build = source.values, source.values.builder
    to_query, to_key, to_value, *to_ports = (weight.values for weight in weights)
    queries = build.apply(Product(), flattened(source.query or x), to_query) * (style.heads / target[0]) ** 0.5
    keys, values = build.apply(Product(), x, to_key), build.apply(Product(), x, to_value)
    reach = style.window - 1 if style.window else UNLIMITED
    band = Band(reach, 0 if style.causal else reach)
    average = AttentionForward(band.mirrored if source.read_backward else band, style.heads)
    mixed = build.apply(average, source.timeline.length, queries, keys, values)
    return [build.apply(Product(), mixed, to_port) for to_port in to_ports]
