"""Between the data's own units and the layers': tokens, scaling, trends and padding."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from onnx import TensorProto

from nndsl.graph.ir import Layer
from nndsl.onnx.exporting.builder import FLOAT, Scan, Value
from nndsl.onnx.exporting.network import rank_of
from nndsl.onnx.exporting.timeline import Timeline
from nndsl.runtime.preparation import Scaling
from nndsl.tensor.program import Array

DOUBLE = TensorProto.DOUBLE


def element_of(scaling: Scaling | None) -> int:
    """The type of a layer's values in the data's own units. Inside the scaling, all is float32."""
    return DOUBLE if scaling and scaling.needs_float64 else FLOAT


@dataclass
class Units:
    scaling: Mapping[str, Scaling]
    timeline: Timeline
    _baselines: dict[str, tuple[str, str]] = field(default_factory=dict)

    def element(self, layer: Layer) -> int:
        return element_of(self.scaling.get(layer.name))

    def taken(self, layer: Layer, given: str) -> Value:
        build, lead = self.timeline.build, 1 + layer.per_step
        build.names.layer = layer.name
        if layer.cell.encoding != "numbers":
            given = build("Where", valid, given, 0) if (valid := self.timeline.valid) else given
            if layer.cell.encoding == "tokens":
                one_hot = build("Equal", build.widened(given, 1), build("Range", 0, layer.sizes[0], 1))
                return Value(build("Cast", one_hot, to=FLOAT), lead, 1, tokens=given)
            given = build.widened(build("Cast", given, to=FLOAT), 1)
        if scaling := self.scaling.get(layer.name):
            centred = build("Sub", given, self._constant(layer, scaling.centre))
            given = build("Div", centred, self._constant(layer, scaling.spread))
            given = given if self.element(layer) == FLOAT else build("Cast", given, to=FLOAT)
        if layer.trend:
            self._baselines[layer.name] = self._measured_from(layer, given)
            given = build("Sub", given, self._baselines[layer.name][0])
        return Value(given, lead, rank_of(layer))

    def given_back(self, layer: Layer, value: str, x: Value) -> str:
        build = self.timeline.build
        build.names.layer = layer.name
        series = layer.target.layer if layer.target else layer.name
        if value == "out" and series in self._baselines:
            baseline = build.reshaped(x.named(self._baselines[series][layer.ahead]), layer.sizes)
            x = x.named(build("Add", x.name, baseline.name))
        if value == "out" and (scaling := self.scaling.get(layer.name)):
            wide = x.name if self.element(layer) == FLOAT else build("Cast", x.name, to=DOUBLE)
            spread = build("Mul", wide, self._constant(layer, scaling.spread))
            x = x.named(build("Add", spread, self._constant(layer, scaling.centre)))
            return self.timeline.masked(x, self._constant(layer, np.zeros(()))).name
        return self.timeline.masked(x).name

    def _constant(self, layer: Layer, values: Array) -> str:
        return self.timeline.build.constant(values.astype(float), exact=self.element(layer) == DOUBLE)

    def _measured_from(self, layer: Layer, series: str) -> tuple[str, str]:
        """The level of each step, and of the step after it. Both are 0 for a unit with no trend."""
        assert layer.trend
        build, rank = self.timeline.build, 1 + rank_of(layer)
        steps, offsets = (np.reshape(numbers, layer.sizes) for numbers in (layer.trend.steps, layer.trend.offsets))
        scan = Scan(build)
        before = scan.state(build("Gather", series, 0, axis=1), rank)
        change = scan.body("Mul", scan.body("Sub", scan.each(series, rank), before), 2 / (steps.clip(1) + 1))
        after = scan.body("Add", before, change)
        scan.carry(before, after)
        follows = build.constant(steps > 0, exact=True)
        this, following = (
            build("Where", follows, build("Add", scan.gathered(level, rank), offsets.astype(float)), 0.0)
            for level in (before, after)
        )
        return this, following
