"""The checked build catches a fault of each kind, planted in the tables of a sound network."""

import numpy as np
import pytest
from numerics import normal

import nndsl
from nndsl.backends.cpu.jobs import gemm_calls, job, site
from nndsl.backends.cpu.jobs.checked import OutOfBounds
from nndsl.backends.cpu.kernels import copies, epilogue, sparse
from nndsl.tensor.leaves import ConstantTable

DENSE = "network N { x: input[37] -> h: hidden[70] -> y: output[19] }"
SPARSE = "network N { x: input[3001] -[random(0.001)]-> y: output[19] }"


@pytest.fixture(autouse=True)
def checked(monkeypatch):
    monkeypatch.setenv("NNDSL_CHECKED", "1")


def run(text, rows=5):
    model = nndsl.parse(text).compile(threads=1)
    return model(normal(rows, *model.spec.graph.inputs[0].sizes))


def plant(monkeypatch, owner, name, change):
    sound = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **more: change(sound(*given, **more), *given))


@pytest.mark.parametrize("text", [DENSE, SPARSE])
def test_it_gives_the_same_bits(text, monkeypatch):
    checked = run(text)
    monkeypatch.delenv("NNDSL_CHECKED")
    np.testing.assert_array_equal(run(text), checked)


def test_a_store_into_the_next_tensor_is_caught(monkeypatch):
    def moved_by_one_value(access, site, view, *_):
        if view.base not in site.stage.stored or view.base.type.channels != 70:
            return access
        return access._replace(row_stride=access.row_stride + 4)

    plant(monkeypatch, site.CallSite, "access", moved_by_one_value)
    with pytest.raises(OutOfBounds, match=r"a store of \d+ bytes at byte [\d,]+ of a tensor"):
        run(DENSE, rows=2)


def test_a_scalar_load_before_a_tensor_is_caught(monkeypatch):
    plant(monkeypatch, gemm_calls, "_left_offsets", lambda found, *_: (found[0], found[1] - 4, *found[2:]))
    with pytest.raises(OutOfBounds, match="a load of 4 bytes at byte -4 of "):
        run(DENSE)


def test_a_masked_store_past_the_callers_array_is_caught(monkeypatch, own_tables):
    def with_one_more_lane(tables, tensor, *_):
        moves = tables.moves.start.contents.view(np.int32).reshape(-1, len(copies.MOVE_FIELDS))
        moves[-1, copies.MOVE_FIELDS.index("written_lanes")] |= (tensor.type.size == 19) << 3
        return tables

    plant(monkeypatch, copies, "copy_tables", with_one_more_lane)
    with pytest.raises(OutOfBounds, match=r"a store of 8 bytes at byte 376 of the array .* which has 380"):
        run("network N { x: input[37] -> y: output[1, 19] }")


def test_a_stage_that_writes_past_the_callers_array_is_caught(monkeypatch):
    run(DENSE)  # so that its kernels are compiled while the record is sound
    plant(monkeypatch, epilogue, "EpilogueOperand", lambda found, *_: found._replace(channels=found.channels + 1))
    with pytest.raises(OutOfBounds, match=r"a store of 16 bytes at byte 368 of the array .* which has 380"):
        run(DENSE)


def test_a_gather_past_a_tensor_is_caught(monkeypatch):
    monkeypatch.setattr("nndsl.passes.sparse_permutes.MOST_WAVES_PER_GATHER", 0)
    sound = sparse.sparse_tables
    monkeypatch.setattr(sparse, "sparse_tables", lambda index, *rest: sound(ConstantTable(index.values * 2), *rest))
    with pytest.raises(OutOfBounds, match=r"a load of \d+ bytes at byte [\d,]+ of a tensor"):
        run(SPARSE, rows=1)


def test_scratch_that_is_too_small_is_caught(monkeypatch):
    def with_less(record, site):
        site.scratch_bytes = 64
        return record

    plant(monkeypatch, job, "write_stage", with_less)
    with pytest.raises(OutOfBounds, match="of the scratch, which has 64"):
        run(DENSE)
