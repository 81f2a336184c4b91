from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper


def test_a_shape_from_the_command_line_is_drawn(nndsl_says):
    Path("a.zoo").write_text("network A { x: input -> y: output[2] }")
    nndsl_says("draw a.zoo --view layers --shape x=37 -o a.svg")
    assert "76 weights" in Path("a.svg").read_text()


def test_it_fixes_the_free_sizes_of_an_onnx_file(nndsl_says):
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", 1, "height", "width"])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", 1, None, None])
    weight = numpy_helper.from_array(np.ones((1, 1, 3, 3), np.float32), "w")
    graph = helper.make_graph([helper.make_node("Conv", ["x", "w"], ["y"])], "g", [x], [y], [weight])
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]), "a.onnx")
    nndsl_says("draw a.onnx --view layers --shape x=1,39,39 -o a.svg")
    assert "37" in "".join(part.partition("<")[0] for part in Path("a.svg").read_text().split(">"))
