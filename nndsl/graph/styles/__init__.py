"""The connection styles. A new one is a class here and its lowering in `nndsl.lower.styles`."""

from nndsl.graph.styles.attention import Attention
from nndsl.graph.styles.base import Style
from nndsl.graph.styles.dense import Distance, Full, Random
from nndsl.graph.styles.spatial import AvgPool, Conv, Deconv, Interpolate, MaxPool
from nndsl.graph.styles.unitwise import Average, Identity, Last, OneToOne

STYLES: dict[str, type[Style]] = {
    style.name: style
    for style in (
        Full,
        Conv,
        Deconv,
        Random,
        OneToOne,
        Identity,
        MaxPool,
        AvgPool,
        Interpolate,
        Distance,
        Attention,
        Last,
        Average,
    )
}
