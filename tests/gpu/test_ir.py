"""The kernel IR: what folds, what is dropped, and how it prints."""

import pytest

from nndsl.backends.cuda.codegen.ir import BLOCK, ONE, REALS, THREAD, ZERO, select
from nndsl.backends.cuda.codegen.writer import KernelArgument, KernelWriter


def text_of(index):
    w = KernelWriter(4, "float32")
    w.assign(REALS[index], ONE)
    return w.finish()[0].text.partition("reals[")[2].partition("]")[0]


@pytest.mark.parametrize(
    ("index", "text"),
    [
        (0 + THREAD * 1 - 0 + BLOCK * 0, "thread"),
        (0 - THREAD, "0 - thread"),
        ((BLOCK + 1) * 4 - (THREAD - 2), "(block + 1) * 4 - (thread - 2)"),
        (BLOCK + (THREAD + 2), "block + (thread + 2)"),
        (THREAD & 1, "thread & 1"),
        (select(True & (THREAD < 2) & (BLOCK < 3), 1, 0), "select((thread < 2) & (block < 3), 1, 0)"),
        (select(False, BLOCK, THREAD), "thread"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_identities_fold_and_grouping_stays(index, text):
    assert text_of(index) == text


def test_dead_code_and_its_arguments_leave_no_trace():
    def written(name, with_dead_code):
        w = KernelWriter(4, "float32")
        if with_dead_code:
            w.let(w.let(w.argument("tensor", "unused") + THREAD) * 2)
        w.assign(REALS[w.let(w.argument("tensor", name) + THREAD)], ZERO)
        return w.finish()

    (plain, _), (padded, arguments) = written("a", False), written("b", True)
    assert plain == padded
    assert arguments == [KernelArgument("tensor", "b")]


def test_python_cannot_branch_on_a_value_of_the_kernel():
    with pytest.raises(TypeError, match="use `select` or `when`"):
        min(THREAD, 3)
