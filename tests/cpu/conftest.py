import pytest

from nndsl.backends.cpu import module
from nndsl.backends.cpu.jobs import job, partition
from nndsl.backends.cpu.kernels import copies
from nndsl.schedule.costs import CYCLES_SURELY_WORTH_THREADS


@pytest.fixture
def eager_threads(monkeypatch):
    """Even small jobs are cut into pieces. Those come last to first, so a race shows without any luck."""
    pieces = partition.Partitioner._pieces
    monkeypatch.setattr(module, "total_cycles", lambda *_: CYCLES_SURELY_WORTH_THREADS)
    monkeypatch.setattr(partition, "CYCLES_WORTH_A_TASK", 1)
    monkeypatch.setattr(partition.Partitioner, "_pieces", lambda *given: pieces(*given)[::-1])


@pytest.fixture
def own_tables(monkeypatch):
    """For a test that spoils a job's tables, some of which the whole process would otherwise share."""
    monkeypatch.setattr(copies, "LARGEST_SHARED_COPY", 0)


@pytest.fixture
def spy(monkeypatch):
    """Gives a list that fills with the first argument and the result of each call."""

    def on(owner, name):
        calls, sound = [], getattr(owner, name)

        def recorded(*given, **more):
            calls.append((given[0], result := sound(*given, **more)))
            return result

        monkeypatch.setattr(owner, name, recorded)
        return calls

    return on


@pytest.fixture
def written(spy):
    """The site and the record of each stage of each job."""
    return spy(job, "write_stage")
