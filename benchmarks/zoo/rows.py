"""The table's rows, in its order. Each is a function that has the name of its spec."""

from benchmarks.zoo import feed_forward

ROWS = {
    row.__name__: row
    for row in (
        feed_forward.deep_feed_forward,
    )
}  # fmt: skip
