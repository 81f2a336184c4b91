"""A recurrence and its gradient, as printed. To renew the text, run with `NNDSL_REWRITE_GOLDEN=1`."""

import os
from pathlib import Path

from nndsl.tensor.builder import Builder
from nndsl.tensor.contractions import Product
from nndsl.tensor.gradient import gradients
from nndsl.tensor.leaves import Input, Variable
from nndsl.tensor.printer import show_program
from nndsl.tensor.program import SCALAR, Output, Type, matrix
from nndsl.tensor.verifier import verify

GOLDEN = Path(__file__).with_name("golden") / "recurrence.txt"


def test_only_the_recurrence_and_its_reverse_are_in_scans():
    builder = Builder()
    x = builder.apply(Input("x", Type(True, True, 1, 2)))
    feed, loop = builder.apply(Variable("feed", matrix(2, 3))), builder.apply(Variable("loop", matrix(3, 3)))
    fed = builder.apply(Product(), x, feed)
    past = builder.delay_of_later(1, fed.type)
    out = (fed + builder.apply(Product(), past, loop)).map("tanh")
    past.operands = (out,)
    (slope,) = gradients(builder.sum_to(out, SCALAR), [loop])
    program = builder.program({"y": Output(out, (3,))}, {"loop": loop - slope * 0.1})
    verify(program)
    if os.environ.get("NNDSL_REWRITE_GOLDEN"):
        GOLDEN.write_text(show_program(program), encoding="utf-8")
    assert show_program(program) == GOLDEN.read_text(encoding="utf-8")
