import io
import os
from pathlib import Path

import pytest
from systems import native, posix_only

UNTIDY, TIDY = "network É{x:input->y:output # why\n}", "network É {\n  x: input -> y: output  # why\n}\n"


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode())


def read(name):
    return Path(name).read_bytes().decode()


def test_it_formats_in_place_and_then_leaves_the_file_alone(nndsl_says):
    write("a.zoo", UNTIDY)
    outcome = nndsl_says("fmt a.zoo")
    assert (outcome.out, outcome.err, read("a.zoo")) == ("", "formatted a.zoo\n", TIDY)
    status = Path("a.zoo").stat()
    assert nndsl_says("fmt a.zoo").err == nndsl_says("fmt --check a.zoo").out == ""
    assert (Path("a.zoo").stat().st_ino, Path("a.zoo").stat().st_mtime_ns) == (status.st_ino, status.st_mtime_ns)


@posix_only
def test_a_link_and_a_mode_stay(nndsl_says):
    write("a.zoo", UNTIDY)
    Path("a.zoo").chmod(0o640)
    Path("link.zoo").symlink_to("a.zoo")
    assert (nndsl_says("fmt link.zoo").err, read("a.zoo")) == ("formatted link.zoo\n", TIDY)
    assert Path("a.zoo").stat().st_mode & 0o777 == 0o640


def test_wildcards_that_the_shell_has_left_are_expanded(nndsl_says):
    for name in ("[d]/b.zoo", "[d]/a.zoo", "[d]/.c.zoo", "d/e.zoo"):
        write(name, UNTIDY)
    assert nndsl_says("fmt --check [d]/*.zoo", 1).out == native("[d]/a.zoo\n[d]/b.zoo\n")
    assert "cannot read *.zoo: " in (refusal := nndsl_says("fmt *.zoo", 1).err)
    assert "Invalid argument" not in refusal


def test_a_folder_is_searched_but_for_hidden_ones(nndsl_says):
    for name in ("d/a.zoo", "d/e/b.zoo", "d/.venv/c.zoo", "d/notes.txt"):
        write(name, UNTIDY)
    assert nndsl_says("fmt --check d", 1).out == native("d/a.zoo\nd/e/b.zoo\n")
    assert read("d/a.zoo") == UNTIDY
    nndsl_says("fmt d")
    assert [read(name) for name in ("d/a.zoo", "d/e/b.zoo", "d/.venv/c.zoo", "d/notes.txt")] == [TIDY] * 2 + [
        UNTIDY
    ] * 2


def test_a_file_with_an_error_stays_and_the_others_are_done(nndsl_says):
    write("a.zoo", "network  N { x -> }")
    write("b.zoo", UNTIDY)
    assert "error: a.zoo:1:19: " in nndsl_says("fmt a.zoo b.zoo", 1).err
    assert (read("a.zoo"), read("b.zoo")) == ("network  N { x -> }", TIDY)


def test_a_full_disk_leaves_the_old_text(nndsl_says, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    write("d/a.zoo", UNTIDY)
    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in nndsl_says("fmt d", 1).err
    assert [read(path) for path in Path("d").iterdir()] == [UNTIDY]


def test_windows_line_ends_stay(nndsl_says):
    write("a.zoo", "\ufeff" + UNTIDY.replace("\n", "\r\n"))
    nndsl_says("fmt a.zoo")
    assert read("a.zoo") == TIDY.replace("\n", "\r\n")


@pytest.mark.parametrize(
    ("options", "given", "status", "out", "err"),
    [
        ("", UNTIDY.encode(), 0, TIDY, ""),
        ("", b"", 0, "", ""),
        ("--check", TIDY.encode(), 0, "", ""),
        ("--check", UNTIDY.encode(), 1, "<stdin>\n", "1 file would change"),
        ("", b"network {", 1, "", "<stdin>:1:9: "),
        ("", b"\n# caf\xe9", 1, "", "line 2 is not UTF-8"),
        pytest.param("", b" " * 4_000_001, 1, "", "limit of 4 MB", id="too large"),
    ],
)
def test_standard_input(nndsl_says, monkeypatch, options, given, status, out, err):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(given)))
    outcome = nndsl_says(f"fmt - {options}", status)
    assert outcome.out == out
    assert err in outcome.err
