"""One model among many threads and processes, and over many calls."""

import gc
import multiprocessing
import os
import sys
import threading
import time
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import psutil
import pytest
from numerics import normal
from threadpoolctl import threadpool_info, threadpool_limits

import nndsl
from nndsl.backends.common import Prologue
from nndsl.backends.cpu import backend, module
from nndsl.graph.ir import Graph
from nndsl.lower.initializers import single_threaded_blas

SMALL = "network N { x: input[3] -> h: lstm[5] -> y: output[2] }"
DERIVED = "network N { x: input[300] -[name=w]-> h: hidden[200] -[tied(w, transposed)]-> y: output(target=x) }"
THREADS = 8
can_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="this system cannot fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def restless():
    """Threads change places as often as they can."""
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    yield
    sys.setswitchinterval(before)


def at_once(work):
    barrier = threading.Barrier(THREADS)

    def together(number):
        barrier.wait()
        return work(number)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(together, range(THREADS)))


@pytest.mark.parametrize(("text", "shape"), [(SMALL, (40, 6, 3)), (DERIVED, (40, 300))])
def test_threads_make_the_first_call_and_new_shapes_at_once(text, shape, restless, monkeypatch):
    for owner in backend, module:
        monkeypatch.setattr(owner, "MOST_JOBS", 4)  # so that tables are dropped while others run them
    network, x = nndsl.parse(text), np.float32(normal(*shape))
    wanted, model = network.compile()(x), network.compile(threads=2)

    def work(number):
        for rows in [40, *range(1 + number, 41, 3)] * 2:
            np.testing.assert_array_equal(model(x[:rows]), wanted[:rows])

    at_once(work)


def test_streams_of_one_model_run_side_by_side(restless):
    network, x = nndsl.parse(SMALL), np.float32(normal(THREADS, 300, 1, 3))

    def streamed(model, number):
        stream = model.stream()
        return [stream.step(now) for now in x[number]]

    shared, alone = network.compile(), network.compile()
    np.testing.assert_array_equal(at_once(lambda n: streamed(shared, n)), [streamed(alone, n) for n in range(THREADS)])


def test_what_depends_on_the_weights_is_worked_out_by_one_thread():
    class Slow:
        version, runs = 0, 0

        def run(self, *_):
            time.sleep(0.05)
            self.runs += 1

    refresh = Prologue((slow := Slow()).run, [slow])
    assert at_once(lambda _: refresh() or slow.runs) == [1] * THREADS


def test_lapack_keeps_to_one_thread_until_the_last_caller_leaves():
    def counts():
        return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}

    with threadpool_limits(2):
        before, first, second = counts(), single_threaded_blas(), single_threaded_blas()
        first.__enter__(), second.__enter__(), first.__exit__(None, None, None)
        during = counts()
        second.__exit__(None, None, None)
        assert during <= {1} and counts() == before


def gives(model, x, wanted):
    np.testing.assert_array_equal(model(x), wanted)


def succeeds_in_a_child(method, work, *arguments):
    child = multiprocessing.get_context(method).Process(target=work, args=arguments, daemon=True)
    child.start()
    child.join(120)
    child.kill()
    return child.exitcode == 0


@contextmanager
def busy(*works):
    done = threading.Event()

    def repeat(work):
        while not done.is_set():
            work()

    with ThreadPoolExecutor(len(works)) as pool:
        running = [pool.submit(repeat, work) for work in works]
        try:
            yield
        finally:
            done.set()
    for each in running:
        each.result()


@can_fork
def test_a_fork_may_come_while_other_threads_call_compile_and_change_weights():
    x = np.float32(normal(300, 300))
    model = nndsl.parse(DERIVED).compile(threads=2)
    wanted, weight = model(x), model.weights["w"]

    def in_child():
        gives(model, x[:77], wanted[:77])
        gives(model, x, wanted)
        gives(nndsl.parse(DERIVED).compile(threads=2), x, wanted)

    def change():
        model.weights["w"] = weight
        model(x[:1])

    with busy(lambda: model(x), lambda: nndsl.parse(DERIVED).compile(threads=2)(x[:9]), change):
        assert all(succeeds_in_a_child("fork", in_child) for _ in range(10))


@can_fork
def test_a_fork_may_come_while_another_thread_works_out_a_property(monkeypatch):
    inside, done, parent, sound = threading.Event(), threading.Event(), os.getpid(), Graph.inputs.func
    x = normal(2, 4, 3)
    wanted = nndsl.parse(SMALL).compile()(x)

    def stalled(graph):
        if os.getpid() == parent:
            inside.set()
            done.wait(150)
        return sound(graph)

    monkeypatch.setattr(Graph.inputs, "func", stalled)
    with busy(lambda: nndsl.parse(SMALL).spec.graph.inputs):
        assert inside.wait(60)
        succeeded = succeeds_in_a_child("fork", lambda: gives(nndsl.parse(SMALL).compile(), x, wanted))
        done.set()
    assert succeeded


def test_a_spawned_process_runs_a_model_that_is_sent_to_it():
    model, x = nndsl.parse(SMALL).compile(seed=3), normal(2, 4, 3)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        np.testing.assert_array_equal(pool.apply_async(model, [x]).get(120), model(x))


def holdings():
    gc.collect()
    process = psutil.Process()
    files = process.num_handles() if os.name == "nt" else process.num_fds()
    return np.array([process.memory_info().rss, sys.getallocatedblocks(), process.num_threads(), files])


def test_a_million_calls_leak_nothing():
    model, x = nndsl.parse(SMALL).compile(threads=1), np.float32(normal(1, 1, 3))
    stream, now = model.stream(), x[0]

    def call(count):
        for _ in range(count // 2):
            model(x), stream.step(now)
        return holdings(), [sys.getrefcount(each) for each in (x, now, x.dtype, backend.NOTHING)], sys.getrefcount(1)

    (before, counts, ones), (after, later_counts, later_ones) = call(1000), call(1_000_000)
    assert (after - before <= [2_000_000, 500, 0, 0]).all()
    assert later_counts == counts and abs(later_ones - ones) < 500


def test_sizes_that_never_repeat_leak_nothing(monkeypatch):
    for owner in backend, module:
        monkeypatch.setattr(owner, "MOST_JOBS", 8)
    monkeypatch.setattr(nndsl.runtime.engine, "CACHE_ENTRIES", 8)
    model, x = nndsl.parse(SMALL).compile(threads=1), np.float32(normal(16, 25, 3))

    def held_after(lengths):
        for steps in lengths:
            for rows in range(1, 17):
                model(x[:rows, :steps])
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    model(x)
    tracemalloc.start()
    try:
        assert held_after([24, 23]) > held_after(range(22, 10, -1)) - 50_000  # one job's tables take 20 KB
    finally:
        tracemalloc.stop()


def test_models_that_are_dropped_leave_nothing():
    x = np.float32(normal(64, 300))

    def make_and_drop(count):
        for seed in range(count):
            model = nndsl.parse(DERIVED).compile(seed=seed, threads=2)
            model(x), model(x), model.fit(x, epochs=1)
            if seed % 4 == 0:  # or the allocator keeps the peak between two collections
                gc.collect()
        store = weakref.ref(model.weights.store)
        del model
        return holdings(), store()

    (before, _), (after, store) = make_and_drop(5), make_and_drop(40)
    assert store is None
    assert (after - before <= [20_000_000, 2000, 0, 0]).all()  # each model takes more than 1 MB
