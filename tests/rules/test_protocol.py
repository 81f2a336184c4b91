"""A rule is a row of traits and a module, and the rest of the source knows it by nothing else."""

import sys
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np
from numerics import assert_close, normal

import nndsl
from nndsl.graph.rules import RULES, RuleTraits
from nndsl.training.rules import rule_named
from nndsl.training.trainer import Trainer


def test_each_declared_rule_has_a_module():
    assert [name for name in RULES if not callable(rule_named(name).trainers)] == []


@dataclass
class MeanTrainer(Trainer):
    def run(self, context):
        targets = context.data.first.whole().arrays["y#target"]
        context.engine.weights.update({"x->y": np.zeros((2, 3)), "y.bias": targets.mean(0)})
        yield float(targets.var(0).sum())


def test_a_new_rule_needs_only_its_traits_and_its_trainers(monkeypatch):
    monkeypatch.setitem(RULES, "average", RuleTraits("variance", supervised=True, minibatch=False))
    module = SimpleNamespace(trainers=lambda layout, line, seed: [MeanTrainer()])
    monkeypatch.setitem(sys.modules, "nndsl.training.rules.average", module)
    model = nndsl.parse("network N { x: input[3] -> y: output[2]; train average }").compile("reference")
    x = normal(20, 3)
    y = normal(20, 2)
    history = model.fit(x, y, holdout=(x, y))
    assert history.rules == ["average"]
    assert_close(model(x), np.broadcast_to(y.mean(0), y.shape))
    assert_close(history.holdout_score, [np.sqrt(y.var(0).mean())])
