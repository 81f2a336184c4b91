"""Cells with a matrix state or other axes: six from papers, and others that are drawn at random."""

import random
from dataclasses import dataclass

from benchmarks.libraries.chunked import CHUNKED_FORMS
from benchmarks.workloads import Workload

MEANS = {"inference": 4, "training": 6}
STEPS = 200
CELLS = """
cell selective(size=16) {
  axes state = size
  ports x, step, b[state], c[state]
  param a[unit, state] = log(state + 1)
  dt = softplus(step)
  h = exp(-dt * exp(a)) * h@1 + dt * b * x
  out = sum(h * c, state)
}

cell delta(heads=4) {
  axes head = heads, key = units / heads, value = units / heads
  ports q[head, key], k[head, key], v[head, value], rate[head]
  direction = k / sqrt(sum(k ^ 2, key) + 1e-6)
  known = sum(memory@1 * direction, key)
  memory = memory@1 + sigmoid(rate) * direction * (v - known)
  out[head, value] = sum(memory * q, key)
}

cell mlstm(heads=4) {
  axes head = heads, key = units / heads, value = units / heads
  ports q[head, key], k[head, key], v[head, value], i[head], f[head](bias=3)
  peak = maximum(peak@1 - softplus(-f), i)
  keep = exp(peak@1 - softplus(-f) - peak)
  write = exp(i - peak) * k / sqrt(size(key))
  memory = keep * memory@1 + write * v
  total = keep * total@1 + write
  out[head, value] = sum(memory * q, key) / maximum(abs(sum(total * q, key)), exp(-peak))
}

cell turing(slots=128) {
  axes slot = slots, shift = 3
  ports key, erase, add, strength[], gate[], sharpness[], shifts[shift]
  loop full
  start memory = 0.1
  start focus = slot == 0
  likeness = sum(memory@1 * key, unit) / sqrt(sum(memory@1 ^ 2, unit) * sum(key ^ 2) + 1e-6)
  mixed = sigmoid(gate) * softmax(softplus(strength) * likeness, slot) + (1 - sigmoid(gate)) * focus@1
  moved = sum(softmax(shifts, shift) * mixed[slot=(slot + shift - 1) % size(slot)], shift)
  focus = softmax((1 + softplus(sharpness)) * log(moved + 1e-3), slot)
  memory = memory@1 * (1 - focus * sigmoid(erase)) + focus * tanh(add)
  out = sum(focus * memory, slot)
}

cell experts(count=8, width=64) {
  axes expert = count, inner = width
  ports x[expert, inner], score[expert]
  param w[expert, inner, unit] = normal(0.1)
  second = max(score - 1e9 * (score == max(score, expert)), expert)
  out = sum(softmax(score - 1e9 * (score < second), expert) * relu(x) * w, expert, inner)
}

function squash(s) = s * sqrt(sum(s ^ 2, pose) + 1e-9) / (1 + sum(s ^ 2, pose))

cell capsules(children=72) {
  axes child = children, part = 8, pose = 16
  ports x[child, part]
  param transform[unit, child, part, pose] = normal(0.1)
  votes = sum(transform * x, part)
  first = sum(votes * squash(sum(votes, child) / units), pose)
  second = first + sum(votes * squash(sum(softmax(first) * votes, child)), pose)
  out = sqrt(sum(squash(sum(softmax(second) * votes, child)) ^ 2, pose) + 1e-9)
}
"""


@dataclass(frozen=True)
class CellWorkload(Workload):
    """A peer is a library and, after a colon, the `form` in which it works the cell out."""

    tolerance = 1e-3  # two hundred steps of float32, summed in different orders

    @property
    def libraries(self) -> tuple[str, ...]:
        peers = ("jax:broadcast", "jax:einsum", "pytorch:einsum", "torch_compile:broadcast")
        has_chunks = self.parsed().spec.graph.layers["h"].cell.name in CHUNKED_FORMS
        return (*peers, *(f"{library}:chunked" for library in ("jax", "pytorch", "torch_compile") if has_chunks))

    def operations(self) -> float:
        return 0


def _rows(name: str, cells: str, layer: str, batches: tuple[int, ...], steps: int = STEPS) -> list[Workload]:
    spec = f"{cells}network Timed {{ x: input[32] -> h: {layer} -> y: output[8] }}"
    calls = [("model(x)", 1), ("fit", 4 if steps > 1 else 100)]
    return [CellWorkload(name, spec, call, batch, None, steps, count) for call, count in calls for batch in batches]


PAPER_CELLS = [
    *_rows("selective scan 128x16", CELLS, "selective[128]", (1, 16)),
    *_rows("delta rule 4x32x32", CELLS, "delta[128]", (1, 16)),
    *_rows("mLSTM 4x64x64", CELLS, "mlstm[256]", (1, 16)),
    *_rows("NTM 128x20", CELLS, "turing[20]", (1, 16), 40),
    *_rows("top-2 of 8 experts 64x64", CELLS, "experts[64]", (1, 64), 1),
    *_rows("capsule routing 72x10x16", CELLS, "capsules[10]", (1, 64), 1),
]


def random_cell(draw: random.Random) -> tuple[str, int]:
    """A cell that decays a matrix, writes to it and reads it, each in one of several ways; and its layer's size."""
    lengths = {"head": draw.randint(1, 6), "key": draw.randint(6, 48), "value": draw.randint(6, 48)}
    order = draw.sample(list(lengths), 3)
    decay = draw.choice(
        ["sigmoid(g)", "sigmoid(a)", "sigmoid(a) * sigmoid(b)", "exp(-softplus(b) * exp(w))", "sigmoid(w)"]
    )
    write = draw.choice(["k * v", "k * (v - sum(m@1 * k, key))", "k * tanh(v) * sigmoid(g)", "tanh(k * v + a)"])
    read = draw.choice(["m * q", "tanh(m) * q", "m * softmax(q, key)", "m@1 * q + m * k"])
    used = f"{decay} {write}"
    gates = {"g": "g[head]", "a": "a[head, key]", "b": "b[head, value]"}
    ports = "".join(f", {port}" for name, port in gates.items() if f"({name})" in used or f"+ {name})" in used)
    text = f"""cell drawn {{
      axes {", ".join(f"{axis} = {lengths[axis]}" for axis in order)}
      ports q[head, key], raw[head, key], v[head, value]{ports}
      {"param w[key, value] = normal(1)" * ("(w)" in used)}
      k = raw / sqrt(sum(raw ^ 2, key) + 1e-6)
      m = {decay} * m@1 + {write}
      out[head, value] = sum({read}, key)
    }}
    """
    return text, lengths["head"] * lengths["value"]


def cell_workloads(seed: int, count: int) -> list[Workload]:
    draw = random.Random(seed)
    rows = list(PAPER_CELLS)
    for number in range(count):
        text, units = random_cell(draw)
        sizes = "x".join(part.split(" = ")[1] for part in text.split("axes ")[1].splitlines()[0].split(", "))
        batch = 1 if number % 2 else draw.randint(4, 40)
        rows += _rows(f"random cell {number + 1}, {sizes}", text, f"drawn[{units}]", (batch,), draw.randint(50, 250))
    return rows
