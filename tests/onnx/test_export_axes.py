"""Axes, `attend` and clocks in an exported file: the corners that random cells do not reach."""

import onnx
import pytest
from exported import assert_agrees, nudged

import nndsl

CELLS = """
cell grouped {  # a group norm, a state and a roll, all within each position
  axes group = 2, part = units / 2
  ports x[part, group], gate[]
  param gain[part] = 1
  start trace = gain
  centred = x - mean(x, part)
  trace[group, part] = sigmoid(gate) * trace@2 + centred[part=part + 1] + x@1[group=gate + 1]
  level[] = level@1 / 2 + 1
  out[part, group] = trace * gain / sqrt(mean(centred ^ 2, part) + 1) + level + batch_mean(x)
}
cell along {  # along `unit` alone, which may be free
  ports x
  start total = mean(unit) + logsumexp(unit / size(unit))
  total[] = total@1 / 2 + min(x) + sum(1 / units)
  out = product(1 + tanh(x) / 9) + total + log_softmax(x) + expm1(x / 9) + log1p(detach(x) ^ 2) + (time + unit) % 3
}
cell tables {
  axes place = 3
  ports x, at[], row[place]
  fixed param table[unit, place] = normal(1)
  out = x + table[place=time - 1] + table[place=2 * at] + batch_mean(row * x)[place=at]
}
cell products {
  axes head = 2, row = 3, inner = 4, column = 5
  ports a[inner, head, row], b[column, inner, head]
  param w[column, inner] = normal(1)
  out[column, row, head] = sum(a * b, inner) + sum(w * a, inner) + sum(a * b, inner, head, row) + max(a * w, inner)
}
cell shared(causal=true, window=3) {
  axes group = 2, head = 3, key = 4, value = 2
  ports q[group, head, key], k[key, group], v[group, value]
  out[group, head, value] = attend(q, k, v, over=key, causal=causal, window=window)
}
cell recalling { ports q, v; out = tanh(attend(q + out@1, out@1, v + out@2)) }
cell crossing {
  ports q, k, v
  angle = cos(time + unit)
  keys = k * angle + keys@1 / 2
  out = attend(q * angle + out@1, keys, v, causal=false)
}
cell rolled { ports x; out = x[unit=unit + 1] }
cell early { ports x; start out = unit[unit=1]; out = out@1 + x }
cell counting { ports x; out = x + poisson(2) }
cell restless { ports x; start out = normal(1); out = out@1 + x }
cell ticker { out = out@1 + 1 }
"""
TWO = "x: input[3]; s: input[2](clock=source)\n"
IMAGE = "-[conv(3, 3)]-> patch: kernel[4] -[sequence(before=1)]-> t: pool"


def model_of(statements):
    return nudged(nndsl.parse(f"{CELLS}\nnetwork Test {{\n{statements}\n}}").compile("reference"))


@pytest.mark.parametrize(
    ("statements", "values"),
    [
        (
            "x: input[2, 5, 4] -[conv(2)]-> h: grouped[6] -> y: output[2]; h.centred -> y",
            "h h.trace h.level h.x h.gate",
        ),
        (
            """x: input[2, ?, ?] -[conv(3, 3)]-> h: grouped[6](backward=true) -[conv(2, 2)]-> g: grouped[4]
            -[conv(1)]-> y: output[2]; h.level -[conv(2, 2), delayed]-> g.gate""",
            "h.trace h.level g.level g.gate",
        ),
        ("x: input[?] -[identity]-> h: along -[identity]-> y: output", "h.total"),
        ("x: input[4, ?] -[identity]-> h: along -[identity]-> g: rolled -[identity]-> y: output", "h.total"),
        ("x: input[3] -> h: tables[4] -> y: output[2]", ""),
        ("x: input[3] -> h: products -> y: output[2]", "h"),
        ("x: input[3] -> h: shared -> g: shared(false, 2) -> f: shared(backward=true) -> y: output[2]", ""),
        ("x: input[3] -> h: recalling[4] -> g: recalling[3](backward=true) -> y: output[2]", ""),
        (TWO + "x -> h.q; s -> h.k; s -> h.v; h: crossing[4] -> y: output[2]", "h.keys h.k h.q"),
        (TWO + "s -> e: gru[4](backward=true) -[last]-> p: pool -> h: lstm[3] -> y: output[2]; x -> h", "e p"),
        (TWO + "s -> e: leaky[4](backward=true) -[average]-> p: pool -> y: output[2]; x -[last]-> q: pool -> y", "e"),
        (
            """s: tokens[5](clock=source) -> e: lstm[4] -[attention(2, false, query=h)]-> a: hidden[4] -> y: output[2]
            x: tokens[7](clock=target) -> h: gru[4]; i: index(clock=source); e -[delayed(i)]-> e""",
            "e s",
        ),
        ("s: input[2](clock=source) -> h: gru[3] -> y: output[2]", ""),
        (f"x: input[2, 6, 9] {IMAGE} -[attention(2, false)]-> a: hidden[4] -[average]-> y: output", "a t patch"),
        (f"x: input[2, ?, ?] {IMAGE} -> g: gru[3](backward=true) -[last]-> y: output", "g"),
        (
            f"i: input[2, 6, 6] {IMAGE} -[attention(2, false, query=h)]-> y: output[4]; x: tokens[5] -> h: gru[4]",
            "t",
        ),
    ],
)
def test_a_corner_agrees(statements, values, tmp_path):
    assert_agrees(model_of(statements), tmp_path, read=["y", *values.split()])


def test_a_contraction_is_a_matrix_product_and_a_cell_on_a_clock_keeps_its_operator(tmp_path):
    found = assert_agrees(model_of("x: input[3] -> h: products -> y: output[2]"), tmp_path)
    assert found.count("MatMul") == 3
    found = assert_agrees(
        model_of(TWO + "s -> e: gru[4] -[last]-> p: pool -> h: lstm[3] -> y: output[2]; x -> h"), tmp_path
    )
    assert [x for x in found if x in ("GRU", "LSTM", "Scan")] == ["GRU", "LSTM"]


def test_each_clock_has_its_own_axis_and_lengths(tmp_path):
    model = model_of(TWO + "x -> h.q; s -> h.k; s -> h.v; h: crossing[4] -> y: output[2]")
    model.to_onnx(tmp_path / "model.onnx", lengths=True, read=["y", "h.keys"])
    graph = onnx.load(tmp_path / "model.onnx").graph
    shapes = {x.name: [n.dim_param or n.dim_value for n in x.type.tensor_type.shape.dim] for x in graph.input}
    shapes |= {x.name: [n.dim_param or n.dim_value for n in x.type.tensor_type.shape.dim] for x in graph.output}
    assert shapes == {
        "x": ["batch", "time", 3],
        "s": ["batch", "source_time", 2],
        "lengths": ["batch"],
        "source_lengths": ["batch"],
        "y": ["batch", "time", 2],
        "h.keys": ["batch", "source_time", 4],
    }


@pytest.mark.parametrize(
    ("statements", "options", "message"),
    [
        ("x: input[3] -> h: counting[4] -> y: output[2]", {}, "`h` draws random numbers"),
        ("x: input[3] -> h: shared -> y: output[2]", {"read": "h.attention"}, "weights of an attention"),
        ("x: input[3] -> h: restless[4] -> y: output[2]", {}, "`h` draws random numbers"),
        ("x: input[?] -[identity]-> h: early -[identity]-> y: output", {}, r"`h` has `\?` units"),
        (f"x: input[2, 6, 6] {IMAGE} -> y: output[2]", {"lengths": True}, "no input has time"),
        ("s: input[2](clock=source) -[last]-> y: output; t: ticker[2] -> z: output[1]", {}, "the steps of `t`"),
    ],
)
def test_what_cannot_be_exported_is_refused(statements, options, message, tmp_path):
    with pytest.raises(nndsl.ZooError, match=message):
        model_of(statements).to_onnx(tmp_path / "model.onnx", **options)
