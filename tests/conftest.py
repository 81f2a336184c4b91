import os
import tempfile

import pytest

import nndsl


def pytest_addoption(parser):
    words = (
        "simulator: a sample (default); complete: all that needs no GPU; gpu: on the device; stand-in: see tests/gpu"
    )
    parser.addoption("--cuda", choices=("simulator", "complete", "gpu", "stand-in"), default="simulator", help=words)


def pytest_collection_modifyitems(config, items):
    """Whatever runs on each target runs on `cuda` only where there is a GPU."""
    if config.getoption("cuda") != "gpu":
        items[:] = [x for x in items if not (hasattr(x, "callspec") and x.callspec.params.get("target") == "cuda")]


def pytest_configure(config):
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
