"""`nndsl draw --watch`, as a real process."""

import os
import signal

import pytest

import nndsl

NET = 'import "cells/mine.zoo"\nnetwork N { x: input[1] -> h: mine[SIZE] -> y: output[1] }'


def test_it_redraws_at_each_save_and_outlasts_errors(tmp_path, write, start, wait_for):
    spec, picture = write("net.zoo", "network N {"), tmp_path / "net.svg"
    process, log = start("nndsl", "draw", "net.zoo", "-o", "net.svg", "--watch")

    def redrawn():
        return picture.exists() and picture.read_text(encoding="utf-8") == nndsl.load(spec).draw()

    wait_for(lambda: "error: net.zoo:1:" in log())
    write("net.zoo", NET.replace("SIZE", "2"))
    wait_for(lambda: "cannot import" in log())
    assert not picture.exists()
    write("cells/mine.zoo", "cell mine { ports x; out = x; draw pink }")
    wait_for(redrawn)

    for size in "34":
        write("draft", NET.replace("SIZE", size)).replace(spec)
        wait_for(redrawn)

    last = picture.read_bytes()
    write("cells/mine.zoo", "cell mine { ports x; out = oops }")
    wait_for(lambda: "`oops`" in log())
    assert picture.read_bytes() == last
    write("cells/mine.zoo", "cell mine { ports x; out = x; draw blue }")
    wait_for(redrawn)

    spec.unlink()
    wait_for(lambda: "cannot read net.zoo" in log())
    write("net.zoo", NET.replace("SIZE", "1"))
    wait_for(lambda: redrawn() and log().endswith("wrote net.svg\n"))

    if os.name == "posix":  # on Windows, Ctrl-C goes to a whole console
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    assert log().count("wrote net.svg") == 5
    assert "Traceback" not in log()


@pytest.mark.parametrize(("options", "said"), [("-o n.gif", "format"), ("-o n.svg --view cel", "unknown view")])
def test_an_option_that_no_save_can_mend_ends_it_at_once(start, options, said):
    process, log = start("nndsl", "draw", "perceptron", "--watch", *options.split())
    assert process.wait(30) == 1
    assert said in log()
