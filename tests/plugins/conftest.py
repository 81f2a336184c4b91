import re
import subprocess
import sys
import time
from contextlib import ExitStack
from textwrap import dedent

import pytest

from nndsl.api import load_for_view
from nndsl.draw.picture import draw


@pytest.fixture
def write(tmp_path):
    def written(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    return written


@pytest.fixture
def pictures():
    """The SVG texts of a page that are for light pages, for dark ones, or in a chosen theme."""
    return lambda html, kind="light": re.findall(rf'(?s)<span class="zoo-{kind}">(<svg.*?</svg>\n)</span>', html)


@pytest.fixture
def start(tmp_path):
    """Starts Python in the background, with its output going to `log/out`."""
    with ExitStack() as stack:

        def started(*arguments):
            (tmp_path / "log").mkdir()
            log = stack.enter_context((tmp_path / "log" / "out").open("w"))
            # A background job can inherit an ignored Ctrl-C.
            program = (
                "import runpy, signal, sys; signal.signal(signal.SIGINT, signal.default_int_handler);"
                "runpy.run_module(sys.argv.pop(1), run_name='__main__')"
            )
            command = [sys.executable, "-c", program, *arguments]
            process = stack.enter_context(subprocess.Popen(command, cwd=tmp_path, stdout=log, stderr=log))
            stack.callback(process.kill)
            return process, lambda: (tmp_path / "log" / "out").read_text(encoding="utf-8")

        yield started


@pytest.fixture
def wait_for():
    def waited(condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, "it never happened"
            time.sleep(0.05)

    return waited


@pytest.fixture
def lone_cells(write):
    """A text with a cell and no network, its picture, and that of the standard `leaky` with `rate=0.25`."""
    text = "cell mine { ports x; out = tanh(x) + out@1 }"
    specs = (write("docs/mine.zoo", text), None), ("leaky", {"rate": 0.25})
    own, leaky = (draw([load_for_view(*spec, None, "cell", None).graph], view="cell") for spec in specs)
    assert "cell mine" in own
    assert "0.75" in leaky
    return text, own, leaky
