"""Cells whose states are wide enough to be worked out again in training, one for each way in which that is done."""

from numerics import assert_close, assert_same_gradients, normal

import nndsl

CELLS = """
cell replayed(heads=1, keys=6) {
  axes head = heads, key = keys, value = units / heads
  ports k[head, key], v[head, value], q[head, key], gate[head]
  param bias_of_decay[head, key, value] = normal(1)
  memory = sigmoid(gate + bias_of_decay) * memory@1 + k * v
  out[head, value] = sum(tanh(memory) * q, key)
}

cell rerun(heads=1, keys=6) {
  axes head = heads, key = keys, value = units / heads
  ports k[head, key], v[head, value], q[head, key]
  memory = memory@1 + k * v
  out[head, value] = sum(memory * q, key)
}

cell compared(keys=33) {
  axes key = keys
  ports k[key], v
  memory = sigmoid(k) * memory@1 + sin(k * v)
  score = memory * k + v
  out = max(memory * k, key) + sum((score == min(score, key)) * memory, key)
}

cell weighted {
  axes key = 16, column = 16
  ports k[key], v
  param w[key, column] = normal(0.1)
  memory = 0.7 * memory@1 + k * v
  out = mean(tanh(sum(memory * w, key)), column)
}
cell controlled(keys=6) {
  axes key = keys
  ports k[key], v, q[key]
  loop full
  param first[key, unit] = normal(1)
  start memory = first
  memory = 0.7 * memory@1[key=(key + 1) % keys] + tanh(k * v)
  out = tanh(mean(memory * q, key)) / 2
}
"""


def network(layer):
    return nndsl.parse(f"{CELLS} network N {{ x: input[3] -> h: {layer} -> y: output[2] }}")


def assert_agrees_with_the_reference(model, layer, rows, steps, lengths=None):
    reference = network(layer).compile("reference")
    x, y = normal(rows, steps, 3), normal(rows, steps, 2)
    assert_close(model(x, lengths), reference(x, lengths))
    assert_same_gradients(model.gradients(x, y, lengths)[1], reference.gradients(x, y, lengths)[1])
