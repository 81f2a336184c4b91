"""Past a limit comes a quick refusal, and never a `MemoryError`. `main` tries each case under a cap."""

import json
import time
import weakref

import numpy as np
import psutil
import pytest
from language.test_limits import LIMITS, PASS
from processes import output_of, start

import nndsl
from nndsl import memory
from nndsl.memory import check_memory

HEADROOM = 1_000_000_000
SECONDS = 5


def model(statements, target="cpu"):
    return nndsl.parse(f"{PASS} network N {{ {statements} }}").compile(target, threads=1)


def ones(*shape):
    """It takes no memory until it is copied."""
    return np.broadcast_to(np.float32(1), shape)


def streams_without_end():
    late, streams = model("x: input[50] -[delayed(1000)]-> y: output[1]"), []
    while True:
        streams.append(late.stream())
        streams[-1].step(ones(1000, 50))


def with_a_hub():
    from scipy.sparse import csr_array

    first_row = csr_array((np.ones(10_000), (np.zeros(10_000, int), np.arange(10_000))), (10_000, 10_000))
    model("x: input[10000] -[random(0.0001)]-> y: output[10000]").weights["x->y"] = first_row


def fitted(statements, x, *y, **options):
    return model(statements).fit(x, *y, **options)


COPIES = " network {} {{ x: input[2] -> p: 1000 * {} -> y: output[2] }}"
WIDE = "x: input[1] -> h: hidden[50000] -> y: output[1]"
ECHO = "x: input[1] -> h: hidden[20000] -> y: output(target=next(x)); x -[delayed]-> h"
LOOP = "x: input[1] -> r: hidden[{}] -> y: output[1]; r -[{}, delayed]-> r"
FEATURES = "x: input[1] -[fixed]-> h: hidden[{}] -> y: output[1]; train ridge"
# All would fit in a machine of 16 GB, so it is the cap that refuses them.
TOO_LARGE = {
    "weights": lambda: model("x: input[12000] -> y: output[12000]"),
    "sparse weights": lambda: model("x: input[25000] -[random(0.1)]-> y: output[25000]"),
    "a hub": with_a_hub,
    "orthogonal weights": lambda: model(LOOP.format(5500, "full")),
    "eigenvalues": lambda: model(LOOP.format(5000, "init=normal(1), radius=1")),
    "a layout": lambda: model("x: input[1, 4] -[interpolate(30000000)]-> y: output")(ones(1, 1, 4)),
    "the layout of a gradient": lambda: model("x: input[4500] -> y: output[4500]").gradients(*[ones(1, 4500)] * 2),
    "a padded weight": lambda: model("x: input[20000000] -> y: output[1]"),
    "the order of the rows": lambda: fitted("x: input[1] -> y: output[1]", ones(10**9, 1), ones(10**9, 1)),
    "a converted input": lambda: model("x: input[1000] -> y: output[1]")(ones(500_000, 1000)),
    "outputs": lambda: model("x: input[1] -> y: output[50000]")(ones(10_000, 1)),
    "a long sequence": lambda: model(ECHO).gradients(ones(1, 30_000, 1)),
    "the reference": lambda: model(WIDE, "reference")(ones(5000, 1)),
    "a training batch": lambda: fitted(WIDE, ones(10_000, 1), ones(10_000, 1), batch=10_000),
    "ridge": lambda: fitted(FEATURES.format(12_000), ones(9, 1), ones(9, 1)),
    "hebb": lambda: fitted("s: backfed[300](sign); s <-> s; train hebb", ones(2_000_000, 300)),
    "kmeans": lambda: fitted("x: input[1] -> h: hidden[50000] -> k: rbf[2]; train kmeans", ones(10_000, 1)),
    "a stream": lambda: model("x: input[50] -[delayed(1000)]-> y: output[1]").stream().step(ones(30_000, 50)),
    "many streams": streams_without_end,
    "generate": lambda: model("x: input[99] -> y: output(target=next(x))").generate(ones(1, 1, 99), 10**7),
    "generated tokens": lambda: model("x: tokens[9] -> y: output(softmax, target=next(x))").generate(ones(9, 1), 10**7),
    "sample": lambda: model("z: noise[2] -> y: output[5000]").sample(100_000),
    "sample by settling": lambda: model("v: backfed[100] <-> h: binary[5000]").sample(100_000),
    "settling": lambda: model("v: backfed[1] <-> h: binary[5000]")(ones(100_000, 1)),
}
PAST_A_LIMIT = {
    **{
        name: (lambda limit=limit, spec=spec: nndsl.parse(spec(limit * 10)), message)
        for name, (limit, spec, message) in LIMITS.items()
    },
    "layers": (lambda: nndsl.parse(PASS + COPIES.format("A", "Pass") + COPIES.format("B", "A")), "20,000 layers"),
    "features": (lambda: fitted(FEATURES.format(30_001), ones(9, 1), ones(9, 1)), "limit is 30,000"),
}
CASES = PAST_A_LIMIT | {name: (case, "80% of the memory") for name, case in TOO_LARGE.items()}


def outcome_of(case):
    before = time.process_time()
    try:
        case()
        words = "accepted"
    except (nndsl.ZooError, MemoryError) as error:
        words = f"{type(error).__name__}: {error}"
    return words, time.process_time() - before


def capped_outcomes(names):
    import scipy.linalg  # a library that is loaded later would take its buffers out of the headroom

    scipy.linalg.qr(np.ones((300, 300)) @ np.ones((300, 300))), model(WIDE)(ones(1, 1))
    process = psutil.Process()
    process.rlimit(psutil.RLIMIT_AS, (process.memory_info().vms + HEADROOM,) * 2)
    return {name: outcome_of(CASES[name][0]) for name in names}


@pytest.fixture(scope="module")
def outcomes():
    if not psutil.LINUX:
        pytest.skip("only Linux enforces a cap on address space")
    return json.loads(output_of(start("-c", "import sys; sys.path[0] = 'tests'; import test_memory as m; m.main()")))


@pytest.mark.parametrize("name", CASES)
def test_it_is_refused_within_seconds_under_a_cap(name, outcomes):
    words, seconds = outcomes[name]
    assert words.startswith("ZooError") and CASES[name][1] in words
    assert seconds < SECONDS


@pytest.mark.parametrize(
    ("own", "folder", "files"),
    [
        ("0::/pod/box", "pod", ("memory.max", "memory.current", "")),
        ("0::/not/mounted", "", ("memory.max", "memory.current", "")),
        (
            "5:cpu:/\n4:memory:/box",
            "memory/box",
            ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_"),
        ),
    ],
)
def test_a_containers_limit_counts_and_its_file_cache_does_not(own, folder, files, tmp_path, monkeypatch):
    (tmp_path / "own").write_text(own)
    for group, limit in (("pod/box", "max"), (folder, 500_000_000)):
        (tmp_path / group).mkdir(parents=True, exist_ok=True)
        (tmp_path / group / files[0]).write_text(f"{limit}\n")
        (tmp_path / group / files[1]).write_text("400000000\n")
        (tmp_path / group / "memory.stat").write_text(
            f"anon 7\n{files[2]}active_file 30000000\n{files[2]}inactive_file 70000000\n"
        )
    monkeypatch.setattr(memory, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "ALL_GROUPS", tmp_path)
    memory.check_memory(160_000_000, "this")
    with pytest.raises(nndsl.ZooError, match="this would take 161 MB, and the limit here is 160 MB"):
        memory.check_memory(161_000_000, "this")


def test_a_dropped_model_is_collected_before_anything_is_refused(monkeypatch):
    store = weakref.ref(model(WIDE).weights.store)
    monkeypatch.setattr(memory, "free_memory", lambda: 0 if store() else 10**9)
    memory.check_memory(10**8, "this")
    assert store() is None


def main():
    print(json.dumps(capped_outcomes(CASES)))


def test_a_size_beyond_64_bits_is_refused_after_one_that_came_from_numpy():
    check_memory(np.int64(8), "a word")
    with pytest.raises(nndsl.ZooError, match="everything would take"):
        check_memory(2**70, "everything")
