"""Runs the fenced blocks of a page in order, in the working folder, as a reader would.

| block | is |
| --- | --- |
| any whose first line is a comment that names a file | saved as that file, for a later command to use |
| `zoo` | checked |
| `python` | run, with the names of the page's earlier blocks; but one for Brian2 is only parsed |
| `sh` | run, command by command |
| `console` | likewise, and what follows a `$` line must be its output |
| `text` | the output of the block before |
| `ipython` | run as a notebook's cell |
"""

import io
import re
import shlex
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from processes import ROOT

import nndsl
from nndsl.api import load_for_view
from nndsl.cli.arguments import parse_arguments
from nndsl.cli.main import main

CANNOT_RUN = re.compile(
    r"pip install |make |dask |nndsl train (.*--target cuda|timm/|sentence-transformers/)|nndsl sweep .*--scheduler"
)
NOT_ALWAYS_INSTALLED = {"from torch ": "torch", "--emit ptx": "numba_cuda"}
FILE_NAME = re.compile(r"(?:#|//|\.\.|<!--) ([\w/]+\.\w+)(?: -->)?\n")
NUMBER = re.compile(r"\d+\.\d+(?:e-\d+)?")
BASH = ["bash", "-eo", "pipefail", "-c"]
TRAINED_FIGURES = 0.03  # they differ a little between processors
NOTEBOOK = """
import sys, IPython
shell = IPython.InteractiveShell.instance()
for cell in "%load_ext nndsl", sys.argv[1]:
    shell.run_cell(cell).raise_error()
"""


@dataclass
class Reader:
    names: dict = field(default_factory=dict)
    output: str = ""

    def read(self, page, name):
        for token in MarkdownIt().parse(page):
            if token.type in ("fence", "code_block"):
                try:
                    self.follow(token.info.partition(" ")[0], token.content)
                except Exception as error:
                    raise AssertionError(f"{name}:{token.map[0] + 1}: {error}") from error

    def follow(self, kind, text):
        if file := FILE_NAME.match(text):
            Path(file[1]).parent.mkdir(parents=True, exist_ok=True)
            Path(file[1]).write_text(text, encoding="utf-8")
        earlier, self.output = self.output, ""
        match kind:
            case "zoo":
                check_spec(text)
            case "python" if text.startswith("from brian2 "):  # which cannot share an environment with nndsl's tests
                compile(text, "<page>", "exec")
            case "python":
                skip_if_not_installed(text)
                with redirect_stdout(io.StringIO()) as output:
                    exec(text, self.names)
                self.output = output.getvalue()
            case "sh":
                self.output = "".join(run(command) for command in commands(text))
            case "console":
                before, *steps = re.split(r"^\$ ", text.replace("\\\n", ""), flags=re.MULTILINE)
                assert not before, "a console block begins with `$ `"
                for command, _, shown in (step.partition("\n") for step in steps):
                    assert_shown(shown, run(command, status=int(shown.startswith("error: "))))
            case "text":
                assert_shown(text, earlier)
            case "ipython":
                in_a_process([sys.executable, "-c", NOTEBOOK, text])
            case "rst" | "markdown" | "yaml" | "c" | "html" if file:
                pass
            case _:
                raise AssertionError(f"nothing runs a block of the kind `{kind}`")


def check_spec(text):
    if re.search("^network ", text, re.MULTILINE):
        nndsl.parse(text)
    else:
        Path("cells.zoo").write_text(text, encoding="utf-8")
        load_for_view("cells.zoo", None, None, "cell", None)


def commands(text):
    """A command goes on after a backslash, and within quotes."""
    command = ""
    for line in text.replace("\\\n", "").splitlines(keepends=True):
        command += line
        try:
            words = shlex.split(command, comments=True)
        except ValueError:
            continue
        if words:
            yield command.strip()
        command = ""
    assert not command, "a quote is not closed"


def run(command, status=0):
    """Gives both streams, as a terminal shows them. `nndsl` runs in this process where a shell would add nothing."""
    program, *arguments = shlex.split(command, comments=True)
    if CANNOT_RUN.match(command):
        check_without_running(program, arguments)
        return ""
    skip_if_not_installed(command)
    first, is_piped, rest = command.partition(" | ")
    if program != "nndsl" or re.search(r"[|<>&;$*]", first):
        return in_a_process([*BASH, command], status)
    if is_piped:
        return in_a_process([*BASH, rest], status, given=run(first))
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(output):
        found = main(arguments)
    assert found == status, f"{command}\n{output.getvalue()}"
    return output.getvalue()


def in_a_process(arguments, status=0, given=None):
    done = subprocess.run(
        arguments, input=given, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=300
    )
    assert done.returncode == status, f"{arguments[-1]}\n{done.stdout}"
    return done.stdout


def check_without_running(program, arguments):
    match program:
        case "nndsl":
            parse_arguments(arguments)
        case "make":
            assert f"\n{arguments[0]}:" in (ROOT / "Makefile").read_text(encoding="utf-8"), "no such target"
        case "pip":
            for extra in re.findall(r"\w+", arguments[1].partition("[")[2]):
                assert f"\n{extra} = [" in (ROOT / "pyproject.toml").read_text(encoding="utf-8"), "no such extra"


def skip_if_not_installed(text):
    for words, module in NOT_ALWAYS_INSTALLED.items():
        if words in text and not find_spec(module):
            pytest.skip(f"the rest of the page needs {module}")


def assert_shown(shown, output):
    """Words and whole numbers must be the same, and figures with decimals close."""
    message = f"the page shows\n{shown}but the output is\n{output}"
    assert NUMBER.sub("#", shown).split() == NUMBER.sub("#", output).split(), message
    wanted, found = ([float(number) for number in NUMBER.findall(text)] for text in (shown, output))
    assert found == pytest.approx(wanted, rel=TRAINED_FIGURES), message
