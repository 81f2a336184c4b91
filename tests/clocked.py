"""Networks with two clocks, and one whose steps are an image's patches, with data for them."""

import numpy as np
from numerics import normal

import nndsl

DECLARATIONS = """
cell rotary(heads=2) {
  axes head = heads, key = 4, value = units / heads
  ports q[head, key], k[head, key], v[head, value]
  angle = time / 3 ^ (key % 2)
  side = where(key < 2, -1, 1)
  query = q * cos(angle) + side * q[key=(key + 2) % 4] * sin(angle)
  keys = k * cos(angle) + side * k[key=(key + 2) % 4] * sin(angle)
  out[head, value] = attend(query / 2, keys, v, over=key, causal=false)
}

cell placed(places) {
  axes place = places
  ports x
  feed identity
  param table[place, unit] = normal(1)
  out = x + table[place=time]
}

cell twice {
  axes a = 16, b = 3, key = 2
  ports q[b, a, key], k[a, key]
  near = attend(q, k, k, over=key, window=3)
  far = attend(k, k, k, over=key)
  out[a] = sum(near * far, b, key)
}

cell both_ways {
  ports q, k
  encoded = attend(k, k, k, causal=false)
  out = attend(q, encoded, encoded, causal=false) + attend(q, q, q)
}

cell counter { out = time + 1 }

network Block {
  x: input[4] -[attention(2, causal=true)]-> own: hidden[4]
  memory: input[4] -[attention(2, causal=false, query=own)]-> y: output[4]
  own -[identity]-> y
}
"""
PAIR = "source: input[3](clock=source); x: input[2]; y: output[2]\n"
NETWORKS = {
    "arrow": PAIR + "x -> q: hidden[4]; source -[attention(2, causal=false, query=q)]-> c: hidden[6] -> y",
    "rotary": PAIR + "c: rotary[6] -> y; x -> c.q; source -> c.k; source -> c.v",
    "cycle": PAIR
    + """source -> ahead: recurrent[4] -[identity]-> e: hidden[4](linear, bias=false)
    source -> behind: recurrent[4](backward=true) -[identity]-> e
    x -> d: recurrent[4]; behind -[last]-> bridge: pool -> d
    e -[attention(1, causal=false, query=d)]-> c: hidden[4] -> y; c -[delayed]-> d""",
    "blocks": PAIR
    + "body: 2 * Block; source -> e: hidden[4] -[identity]-> body.memory; x -[full]-> body.x; body.y -> y",
    "patches": """image: input[2, 4, 6] -[conv(2, stride=2)]-> patch: kernel[4] -[sequence(before=1)]-> p: placed(7)
    -[attention(2, causal=false)]-> h: hidden[4](backward=true) -[last]-> first: pool -> y: output[2]""",
    "caption": """image: input[3, 2, 2] -[sequence]-> p: placed(4); x: input[2] -> q: hidden[4]
    p -[attention(2, causal=false, query=q)]-> c: hidden[4] -> y: output[2]""",
}


def compiled(name, target="reference", lines="", **options):
    text = f"{DECLARATIONS}\nnetwork Test {{\n{NETWORKS.get(name, name)}\n{lines}\n}}"
    return nndsl.parse(text).compile(target, **options)


def examples(model, source, steps):
    """Data, targets and lengths, for rows of these lengths on the two clocks. The padding is NaN."""
    graph = model.spec.graph

    def values(layer):
        if not layer.per_step:
            return normal(len(steps), *layer.sizes)
        ends = np.array(source if layer.clock else steps)
        array = normal(len(ends), ends.max(), *layer.sizes, seed=layer.is_output)
        array[np.arange(ends.max()) >= ends[:, None]] = np.nan
        return array

    lengths = {x.name: np.array(source if x.clock else steps) for x in graph.inputs if x.per_step}
    return {x.name: values(x) for x in graph.inputs}, values(graph.outputs[0]), lengths or None
