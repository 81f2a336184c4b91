"""What to write here for a name that PyTorch, Keras, NumPy or Brian2 has.

Such a name is no typo, and the nearest spelling would mislead: `sin` for `min`, or `log` for `log10`.
"""

_NO_INDEXES = (
    "arrows bring the weights, and a port adds up all that reaches it; in a cell, `sum(a * b, axis)` contracts"
)
_ADDS = "a port adds up all that reaches it: write one arrow from each source, `-[identity]->` for a skip"
_CONV = "a convolution is an arrow: `-[conv(3, padding=same)]-> features: kernel[8](relu)`"
_LOSS = "the loss belongs to the output: `output[3](softmax)` has cross-entropy, and `loss=` names another"
_RATE = "the rate belongs to the optimizer: `optimizer=adam(0.01)`"
_FLAT = "a plain `->` reads its source flat, whatever the shape"

FUNCTIONS = {
    "min amin": "write `minimum(a, b)` for the lesser of two, or `-max(-x)` across the layer",
    "pow power": "write `x ^ y`",
    "square": "write `x ^ 2`",
    "rsqrt": "write `1 / sqrt(x)`",
    "clamp": "write `clip(x, low, high)`",
    "relu6": "write `clip(x, 0, 6)`",
    "hardtanh": "write `clip(x, -1, 1)`",
    "swish": "write `silu`",
    "mish": "declare it: `function mish(x) = x * tanh(softplus(x))`",
    "selu": "declare it: `function selu(x) = 1.0507009873554805 * elu(x, 1.6732632423543772)`",
    "logsigmoid": "write `-softplus(-x)`",
    "tan": "write `sin(x) / cos(x)`",
    "sinh": "write `(exp(x) - exp(-x)) / 2`",
    "cosh": "write `(exp(x) + exp(-x)) / 2`",
    "asin acos atan arcsin arccos arctan": "there are no inverse trigonometric functions",
    "ln": "write `log`",
    "log2": "write `log(x) / log(2)`",
    "log10": "write `log(x) / log(10)`",
    "exp2": "write `2 ^ x`",
    "prod": "write `product(x)`",
    "mod remainder": "write `a % b`",
    "stopgradient": "write `detach(x)`",
    "round": "write `floor(x + 0.5)`",
    "ceil": "write `-floor(-x)`",
    "int float bool": "there is one type of number, and a comparison gives 0 or 1; `floor(x)` rounds down",
    "heaviside": "write `step(x)`, or `spike(x)` to pass a gradient",
    "rand random": "write `uniform()`",
    "randn xi": "write `normal()`",
    "var": "write `mean((x - mean(x)) ^ 2)`",
    "std": "write `sqrt(mean((x - mean(x)) ^ 2))`",
    "norm": "write `sqrt(sum(x ^ 2))`",
    "dot": "write `sum(a * b)`",
    "argmax": "`x == max(x)` is 1 at the largest unit, and 0 elsewhere",
    "matmul einsum concat concatenate cat stack reshape": _NO_INDEXES,
    "if ifelse select": "write `where(condition, a, b)`",
    "not": "write `1 - condition`",
    "prev previous": "the value that `out` had one step ago is `out@1`",
    "len": "the number of units is `units`",
    "identity": "the function is `linear`; `identity` is an arrow's style",
    "mse mseloss l2": "write `squared_error`",
    "mae l1loss l1": "write `absolute_error`",
    "crossentropy crossentropyloss bce bceloss nll": "leave `loss=` out: a softmax or a sigmoid has cross-entropy",
}
NAMES = {
    "t": "the number of the step is `time`",
    "i": "the position of the unit is `unit`",
    "dt": "time runs in whole steps; declare their length as a parameter: `cell name(dt=0.1)`",
    "e": "write `exp(1)`",
    "inf": "numbers are finite: write a large one, such as `1e30`",
    "ms second hz mv volt amp na pa ns": "numbers have no units: write all of them in one system",
    "self": "a name stands alone, with no `self.`",
    "none null": "leave the argument out; no activation is `linear`, and a shape has no batch",
    "batch": "a shape leaves out batch and time",
    "nn np numpy torch tf": "a function goes by its name alone, such as `relu`",
}
CELLS = {
    "linear dense fc": "`-> h: hidden[8](linear)` is a dense layer: the arrow holds the weights",
    "rnn simplernn elman": "write `recurrent[8]`",
    "lif neurongroup": "write `spiking[8]`, or declare a `cell` with your own equations",
    "conv conv1d conv2d conv3d": _CONV,
    "maxpool avgpool maxpool1d maxpool2d avgpool1d avgpool2d": "pooling is an arrow: `-[maxpool(2)]-> small: pool`",
    "synapses": "a connection is an arrow, on which a `synapse` may stand: `-[random(0.1), stdp]->`",
    "flatten": _FLAT,
    "embedding": "write `x: tokens[1000] -> e: hidden[8](linear)`",
    "attention multiheadattention transformer": "attention is an arrow: `-[attention(heads=4, causal=true)]->`",
}
OF_A_PAIR = {
    "i pre": "the position of the source's unit is `source`",
    "j post": "the position of the target's unit is `target`",
    "npre": "write `size(source)`",
    "npost": "write `size(target)`",
}
IN_A_SYNAPSE = OF_A_PAIR | {
    "x input": "what the arrow carries is `pre`",
    "y out output": "the target's `out` is `post`",
    "weight weights": "the weight is `w@1` before this step's change, and `w` after it",
    "lastupdate lastspike": "keep a trace, which decays at every step: `trace = decay * trace@1 + pre`",
}
MODIFIERS = {
    "onpre onpost plastic model synapse": "a synapse goes by its name, `-[stdp]->`; yours: `synapse name { w = ... }`",
    "hebb hebbian": "declare it: `synapse hebbian(rate=0.01) { w = w@1 + rate * pre * post }`",
    "clip clamp bounds wmax": "write `within(0, 1)`",
    "transposed transpose": "it is a way to tie a weight: `tied(w, transposed)`",
    "dense linear": "write `full`, or a plain `->`",
    "flatten": _FLAT,
    "conv1d conv2d conv3d": _CONV,
    "convtranspose convtranspose2d": "write `deconv`",
    "upsample": "write `interpolate(2)`",
    "add sum concat skip residual": _ADDS,
    "mean": "write `average` over time, or `avgpool` over positions",
    "frozen freeze trainable requiresgrad": "write `fixed`",
    "delay": "write `delayed`, or `delayed(2)`",
    "p": "write `random(0.1)`",
    "w weight": "write `init=0.5`",
    "stride padding dilation groups": "it goes inside the style's brackets: `conv(3, stride=2)`",
    "teacherforcing": "a delayed arrow out of an output has teacher forcing, unless it is `unforced`",
}
INITIALIZERS = {
    "kaiming": "write `he`",
    "glorot": "write `xavier`",
    "zeros": "write `0`",
    "ones": "write `1`",
    "false none": "for no bias, write `bias=false`",
    "true": "write `true`",
}
OPTIONS = {
    "lr learningrate rate": _RATE,
    "weightdecay": "write `decay`",
    "batchsize": "write `batch`",
    "loss criterion": _LOSS,
}
ARGUMENTS = {
    "axis dim keepdim keepdims": "an axis goes by its name, as in `sum(x, key)`; with none, it is `unit`",
    "units size hiddensize outfeatures filters outchannels": "a size belongs to the layer: `hidden[8]`, `kernel[8]`",
    "infeatures inchannels inputsize": "leave it out: the arrow's source gives it",
    "bidirectional": "add a second layer with `backward=true`",
    "numlayers": "write each layer, or repeat a network with `n *`",
    "returnsequences": "a layer gives every step; `-[last]->` takes the last",
    "dropout": "dropout is a layer: `-> d: dropout(0.5)`",
    "init": "a weight's start goes on its arrow: `-[init=he]->`",
    "bias usebias": "a bias belongs to the layer: `kernel[8](bias=false)`",
    "patience holdout": "it is an option of `fit` and of `nndsl train`, not of the spec",
    **OPTIONS,
}
RENAMED = {
    "lr": "rate",
    "learningrate": "rate",
    "p": "rate",
    "eps": "epsilon",
    "act": "activation",
    "usebias": "bias",
    "kernelsize": "size",
    "negativeslope": "slope",
    "min": "low",
    "max": "high",
    "weightdecay": "decay",
    "numheads": "heads",
    "gpu": "cuda",
}
"""Other libraries' names for the same thing. Each applies only where its replacement is among the choices."""

BY_KIND = {
    "function": FUNCTIONS,
    "name": FUNCTIONS | NAMES,
    "name of a pair": OF_A_PAIR,
    "name in a synapse": IN_A_SYNAPSE,
    "cell or network": CELLS,
    "style or modifier": MODIFIERS,
    "modifier": MODIFIERS,
    "way to start a weight": INITIALIZERS,
    "argument": ARGUMENTS,
    "training option": OPTIONS,
    "rule": {"adam sgd": "that is an optimizer: `train backprop(optimizer=adam(0.01))`"},
    "optimizer": {"adamw": "write `adam`: with `decay=` on the rule, it is AdamW"},
}
"""By the kind of name that was expected. A key lists names in lower case, with no underscores."""


def synapse_hint(name: str) -> str | None:
    """For a name that a synapse does not know."""
    value, _, end = name.rpartition("_")
    of_an_end = f"write `{end}.{value}`" if value and end in ("pre", "post") else None
    return foreign_hint("name in a synapse", name, []) or of_an_end


def foreign_hint(kind: str, name: str, known: list[str]) -> str | None:
    plain = name.casefold().replace("_", "")
    if RENAMED.get(plain) in known:
        return f"write `{RENAMED[plain]}`"
    return next((hint for names, hint in BY_KIND.get(kind, {}).items() if plain in names.split()), None)
