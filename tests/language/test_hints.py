"""What a user of PyTorch, NumPy or Brian2 types gets a hint that leads to the same meaning here."""

import re

import numpy as np
import pytest
import scipy.special
from numerics import assert_close

import nndsl
from nndsl.errors import suggestion
from nndsl.graph import scope
from nndsl.graph.styles import STYLES

CELL = "cell c {{\n  ports x\n  {}\n}}\nnetwork Net {{ x: input[4] -[identity]-> h: c -[identity]-> y: output }}"
NETWORK = "network Net {{\n  x: input[8] -> h: hidden[16] -> y: output[1]\n  {}\n}}"


def error_of(text):
    with pytest.raises(nndsl.ZooError) as error:
        nndsl.parse(text)
    return error.value


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CELL.format("out = min(x, 0)"), "`minimum(a, b)`"),
        (CELL.format("out = max(x, 0)"), "`maximum(a, b)`"),
        (CELL.format("out = x > 0 and x < 1"), "`(a > 0) * (b > 0)`"),
        (CELL.format("out = (x > 0) | (x < 1)"), "`maximum(a > 0, b > 0)`"),
        (CELL.format("out = not x"), "`1 - (a > 0)`"),
        (CELL.format("out = x if x > 0 else 0"), "`where(condition, a, b)`"),
        (CELL.format("out = 0 < x < 1"), "`(a < x) * (x < b)`"),
        (CELL.format("out = x.sum()"), "`sum(x)`"),
        (CELL.format("out = F.relu(x)"), "by its name alone"),
        (CELL.format("out = softmax(x, dim=-1)"), "goes by its name"),
        (CELL.format("out = x[0]"), "`v[a=0]` is an index"),
        (CELL.format("out = x @ x"), "a matrix product is an arrow"),
        (CELL.format("out = -70 * mV"), "no units"),
        (CELL.format("out = x + xi"), "`normal()`"),
        (CELL.format("v' = x - v; out = v"), "`v = v@1 +"),
        (CELL.format("dv/dt = x - v : 1; out = v"), "`v = v@1 +"),
        (CELL.format("out += x"), "`v = v@1 + x`"),
        (NETWORK.format("h[0:8] -> y"), "no slices"),
        (NETWORK.format("h[0] -> y"), "no slices"),
        (NETWORK.format("x, h -> y"), "one arrow from each source"),
        (NETWORK.format("y@1 -> h"), "`y -[delayed]-> h`"),
        (NETWORK.format("x -> relu -> y"), "`-> h: hidden[8](relu)`"),
        (NETWORK.format("x -> g: Linear(8, 4) -> y"), "`-> h: hidden[8](linear)`"),
        (NETWORK.format("x -> g: lstm(8, 4) -> y"), "`lstm[4]`"),
        (NETWORK.format("x -> g: hidden[4]('relu') -> y"), "no quotes"),
        (NETWORK.format("x -> g: hidden[4](leaky_relu(0.2)) -> y"), "`function f(x) = leaky_relu(x, 0.2)`"),
        (NETWORK.format("x -> g: hidden[4](bias=False) -> y"), "`bias=false`"),
        (NETWORK.format("x -> g: dropout[0.5] -> y"), "`dropout(0.5)`"),
        (NETWORK.format("x -[conv(kernel_size=3)]-> y"), "`size`"),
        (NETWORK.format("x -[conv((3, 3))]-> y"), "`conv([3, 3])`"),
        (NETWORK.format("x -> z: output[2](softmax, loss=cross_entropy)"), "leave `loss=` out"),
        (NETWORK.format("train adam(0.01)"), "`train backprop(optimizer=adam(0.01))`"),
        (NETWORK.format("train backprop(lr=0.01)"), "`optimizer=adam(0.01)`"),
    ],
)
def test_the_hint_shows_the_way(text, words):
    error = error_of(text)
    assert words in error.hint
    assert error.span.line == 3


@pytest.mark.parametrize(
    ("word", "kind"), [("lstm", "a cell"), ("conv(3)", "an arrow's style"), ("adam", "an optimizer"), ("he", "start")]
)
def test_a_word_of_another_kind_is_not_called_unknown(word, kind):
    error = error_of(f"network Net(kind={word}) {{ x: input[2] -> y: output[1] }}")
    assert f"{kind}, which cannot be used as a value" in error.message
    assert "a number, a list, `true`, `false` or a function" in error.hint


def test_a_comment_is_no_habit():
    assert "found `}`" in error_of(CELL.format("out = x +  # and if more follows")).message


def test_those_words_are_all_known():
    assert STYLES.keys() == scope.STYLE_NAMES


MEANINGS = {
    "logsigmoid": scipy.special.log_expit,
    "relu6": lambda x: x.clip(0, 6),
    "rsqrt": lambda x: x**-0.5,
    "var": lambda x: np.full_like(x, x.var()),
    "std": lambda x: np.full_like(x, x.std()),
    "norm": lambda x: np.full_like(x, np.linalg.norm(x)),
} | {name: getattr(np, name) for name in ("square", "tan", "sinh", "cosh", "log2", "log10", "exp2", "round", "ceil")}


@pytest.mark.parametrize("name", MEANINGS)
def test_a_formula_in_a_hint_gives_what_numpy_gives(name):
    (formula,) = re.findall("`(.+?)`", error_of(CELL.format(f"out = {name}(x)")).hint)
    x = np.array([[0.2, 0.7, 1.3, 6.6]])
    assert_close(nndsl.parse(CELL.format(f"out = {formula}")).compile("reference")(x), MEANINGS[name](x))


def test_another_number_or_initial_is_no_slip():
    assert suggestion("float16", ["float32", "float64"]) == "choose from `float32`, `float64`"
    assert suggestion("inf", ["sin"]) == "choose from `sin`"
    assert suggestion("flaot32", ["float32", "float64"]) == "did you mean `float32`?"
    with pytest.raises(nndsl.ZooError, match="choose from `float32`, `float64`"):
        nndsl.load("lenet").compile(dtype="float16")


@pytest.mark.parametrize(
    ("layer", "meant"),
    [("hidden[1,024]", "1024"), ("hidden[2,000]", "2000"), ("dropout(0,5)", "0.5"), ("sparse[4](0,05)", "0.05")],
)
def test_a_comma_within_a_number_is_not_read_as_two(layer, meant):
    with pytest.raises(nndsl.ZooError, match="looks like one number") as raised:
        nndsl.parse(f"network N {{ x: input[4] -> h: {layer} -> y: output[1] }}")
    assert f"write `{meant}`" in raised.value.hint


@pytest.mark.parametrize("layer", ["hidden[1,784]", "hidden[1, 024]", "spiking[4](0, 1)", "spiking[4](0.5,1)"])
def test_two_numbers_stay_two(layer):
    assert nndsl.parse(f"network N {{ x: input[4] -> h: {layer} -> y: output[1] }}").spec.graph.layers["h"].shape
