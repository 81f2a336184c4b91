import gc
import os
import re
import tempfile

import pytest
import sampling

import nndsl

# The idle threads of OpenBLAS and OpenMP would spin on the cores that other tests need. Both read this as they load.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")
os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")

USUAL_ALLOCATIONS = gc.get_threshold()[0]
ALLOCATIONS_BETWEEN_COLLECTIONS = 50_000  # with the usual few, the collector keeps searching the compilers' objects


def pytest_addoption(parser):
    words = "sample (default); all: every seed, spec and size; FIRST:END: all, with these seeds of random cells"
    parser.addoption("--cases", default="sample", help=words)
    words = "simulator (default); gpu: on the device; stand-in: see tests/gpu"
    parser.addoption("--cuda", choices=("simulator", "gpu", "stand-in"), default="simulator", help=words)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Modules and tests last for the whole run, so the garbage collector need never search them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_runtest_setup(item):
    """Where memory is measured, garbage must go as soon as it does for users."""
    is_measured = hasattr(item.module, "tracemalloc")
    gc.set_threshold(USUAL_ALLOCATIONS if is_measured else ALLOCATIONS_BETWEEN_COLLECTIONS)


def pytest_collection_modifyitems(config, items):
    """Whatever runs on each target runs on `cuda` only where there is a GPU."""
    if config.getoption("cuda") != "gpu":
        items[:] = [x for x in items if not (hasattr(x, "callspec") and x.callspec.params.get("target") == "cuda")]


def pytest_configure(config):
    sampling.wanted = config.getoption("cases")
    if not re.fullmatch(r"sample|all|\d+:\d+", sampling.wanted):
        raise pytest.UsageError(f"--cases takes sample, all or FIRST:END, not `{sampling.wanted}`")
    keep_kernels(config)


def keep_kernels(config):
    """Keeps kernels from one run to the next, and out of the user's own cache."""
    if os.environ.get("NNDSL_CACHE"):
        return
    if config.pluginmanager.has_plugin("cacheprovider"):
        os.environ["NNDSL_CACHE"] = str(config.cache.mkdir("kernels"))
    else:
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["NNDSL_CACHE"] = folder.name


@pytest.fixture(params=["reference", "cpu", "cuda"])
def target(request):
    return request.param


@pytest.fixture
def build(target):
    """Compiles the statements of a network, on each target in turn."""

    def compiled(statements, declarations="", **options):
        return nndsl.parse(f"{declarations}\nnetwork Test {{\n{statements}\n}}").compile(target, **options)

    return compiled


@pytest.fixture(autouse=True, scope="module")
def short_collections():
    """What earlier files left alive, mostly the compilers' caches, would make each full collection take seconds."""
    gc.collect()
    gc.freeze()
