"""Tells whether two runs are the same sweep: by what the spec and the data hold, wherever they lie."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict

import numpy as np

from nndsl.data.dataset import Dataset
from nndsl.data.table import Table
from nndsl.sweep.job import Job


def identity_of(job: Job) -> dict[str, str]:
    bundle, dataset = job.spec.bundle, job.material.dataset
    parts = {
        "another spec": [[bundle.prelude, [source.text for source in bundle.sources], job.spec.network]],
        "other data": _content(dataset),
        "other options": [[asdict(job.material.options), dataset.schema.predicted, job.options, job.target, job.seed]],
    }
    found = {}
    for what, pieces in parts.items():
        digest = hashlib.sha256()
        for piece in pieces:
            digest.update(piece if isinstance(piece, memoryview) else json.dumps(piece, default=repr).encode())
        found[what] = digest.hexdigest()
    return found


def _content(dataset: Dataset) -> Iterator[object]:
    inputs = dataset.inputs
    if isinstance(inputs, Table):
        yield from ([name, *column] for name, column in zip(inputs.names, inputs.columns, strict=True))
    elif isinstance(inputs, str):
        yield inputs
    arrays = {**(inputs if isinstance(inputs, Mapping) else {}), **dataset.targets, "": dataset.lengths}
    for name, array in arrays.items():
        if array is not None:
            yield name, array.dtype.str, array.shape
            yield np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
