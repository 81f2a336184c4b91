"""A worked example of the steps in `nndsl.graph.styles`: one class and its lowering make a whole connection style."""

import numpy as np
import pytest
from numerics import assert_close, assert_same_gradients, normal

import nndsl
from nndsl.draw.zoo.wiring import Wiring
from nndsl.graph import scope, styles
from nndsl.lower.axes import flattened, reshaped
from nndsl.lower.styles import pack_weight, propagate

SPEC = "network N { x: input[5] -[roll(2), init=normal, name=w]-> y: output(linear) }"


@pytest.fixture(autouse=True)
def roll():
    @styles.register
    class Roll(styles.Unitwise):
        """Unit i of the target reads unit i - `by` of the source, round the end, through a weight of its own."""

        by: int

        name = "roll"
        parameters = ("by",)
        required = ("by",)
        weighted = True

        @classmethod
        def read(cls, arguments, scope, span):
            return cls(scope.whole(arguments["by"]))

        def weight_shape(self, source, target):
            return (styles.units(target),)

        def joins(self, source_unit, target_unit, source, target):
            return (source_unit + self.by) % styles.units(target) == target_unit

        def __str__(self):
            return f"roll({self.by})"

    @propagate.register
    def _roll(style: Roll, source, target, weights):
        x = flattened(source.values)
        rolled = x.builder.take(x, np.roll(np.arange(x.type.size), style.by)[None])
        return [reshaped(rolled * weight.values, target) for weight in weights]

    @pack_weight.register
    def _pack_roll(style: Roll, weight, source, target):
        return weight[None]

    yield
    del styles.STYLES["roll"]
    scope.STYLE_NAMES.remove("roll")


def test_it_is_checked():
    assert nndsl.parse(SPEC).spec.graph.layers["y"].shape == (5,)
    with pytest.raises(nndsl.ZooError, match="`roll` needs `by`"):
        nndsl.parse(SPEC.replace("roll(2)", "roll"))


@pytest.mark.parametrize("view", ["zoo", "layers", "cell", "unrolled"])
def test_it_is_drawn(view):
    looped = "network N { x: input[5] -[roll(2)]-> h: hidden -> y: output[1]; h -[roll(1), delayed]-> h }"
    assert "<svg" in nndsl.parse(looped).draw(view=view)


def test_pictures_show_its_pairs_and_its_argument(monkeypatch):
    drawn, pairs = [], Wiring.pairs
    monkeypatch.setattr(Wiring, "pairs", lambda *given: drawn.append(pairs(*given)) or drawn[-1])
    network = nndsl.parse(SPEC)
    network.draw()
    assert set(drawn[0]) == {(0, 2), (1, 3), (2, 4), (3, 0), (4, 1)}
    assert "roll(2)" in network.draw(view="layers")


def test_a_transposed_tie_is_refused_unless_the_style_allows_it():
    with pytest.raises(nndsl.ZooError, match="`roll` cannot be transposed"):
        nndsl.parse(SPEC.replace("y: output(linear)", "h: hidden -[roll(2), tied(w, transposed)]-> y: output"))


def test_it_runs_and_has_gradients():
    x, y = normal(4, 5), normal(4, 5, seed=1)
    reference, cpu = (nndsl.parse(SPEC).compile(target) for target in ("reference", "cpu"))
    assert_close(cpu(x), np.roll(x, 2, axis=1) * cpu.weights["w"])
    assert_same_gradients(cpu.gradients(x, y)[1], reference.gradients(x, y)[1])


def test_it_is_exported(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    x = normal(4, 5).astype(np.float32)
    model = nndsl.parse(SPEC).compile("reference")
    model.to_onnx(tmp_path / "roll.onnx")
    (found,) = onnxruntime.InferenceSession(tmp_path / "roll.onnx").run(None, {"x": x})
    assert_close(found, model(x))
