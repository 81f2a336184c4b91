"""Multi-head attention, as products of all queries with all keys."""

import math

from nndsl.graph.styles.attention import Attention
from nndsl.onnx.exporting.builder import Builder, Value
from nndsl.onnx.exporting.timeline import Timeline


def attended(
    build: Builder,
    timeline: Timeline,
    style: Attention,
    backward: bool,
    now: str,
    queries: Value,
    keys: str,
    values: str,
) -> Value:
    """Keys and values are (batch, time, width). The queries, and `now` with them, are those of all steps or of one."""

    def by_head(tensor: str, order: list[int]) -> str:
        return build("Transpose", build("Reshape", tensor, [0, 0, style.heads, -1]), perm=order)

    asking = queries.name
    if queries.lead == 1:
        asking, now = (build("Unsqueeze", tensor, [1]) for tensor in (asking, now))
    scores = build("MatMul", by_head(asking, [0, 2, 1, 3]), by_head(keys, [0, 2, 3, 1]))
    ends = build("Unsqueeze", now, [1, 3]), timeline.positions
    age = build("Sub", *(ends[::-1] if backward else ends))
    conditions = [build("GreaterOrEqual", age, 0)] * style.causal
    if style.window:
        conditions.append(build("Less", build("Abs", age), style.window))
    if valid := timeline.valid:
        conditions.append(build("Unsqueeze", valid, [1, 2]))
    for seen in conditions:
        scores = build("Where", seen, scores, -math.inf)
    mixed = build("MatMul", build("Softmax", scores, axis=-1), by_head(values, [0, 2, 1, 3]))
    return build.reshaped(queries.named(build("Transpose", mixed, perm=[0, 2, 1, 3])), [-1])
