"""nndsl, by its public calls."""

from collections.abc import Iterator
from functools import lru_cache, partial

import nndsl
from benchmarks.libraries.runner import Runner
from benchmarks.pretrained.rows import Decoding, Encoding, Row


@lru_cache(1)
def _model(name: str, precision: str, threads: int) -> nndsl.Model:
    return nndsl.from_pretrained(name, precision=precision, threads=threads)


def setups(row: Row, threads: int) -> Iterator[Runner]:
    model = _model(row.model, row.precision, threads)
    if isinstance(row, Encoding):
        work = partial(model, row.ids, row.lengths if row.is_ragged else None)
        yield Runner(work, work())
    else:
        work = partial(model.generate, row.ids, row.steps, temperature=0, until=None)
        (tokens,) = work()
        yield Runner(work, tokens if isinstance(row, Decoding) else model(row.ids)[0, -1])
