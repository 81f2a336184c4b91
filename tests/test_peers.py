"""Outputs, gradients and training steps agree with PyTorch in float64, given the same weights."""

import numpy as np
import pytest
from numerics import assert_close, assert_same_gradients, normal

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.peers


@pytest.fixture(autouse=True, scope="module")
def _one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


def shared_weights(model):
    """Gives the model new random weights, and returns the same ones as PyTorch's."""
    for seed, (key, weight) in enumerate(model.weights.items()):
        if model.spec.graph.weights[key].kind != "running":
            model.weights[key] = np.float32(normal(*weight.shape, seed=seed) / np.sqrt(max(4, weight[0].size)))
    return {key: torch.tensor(weight.astype(float), requires_grad=True) for key, weight in model.weights.items()}


def squared_error(prediction, target):
    return ((prediction - torch.tensor(target)) ** 2).sum() / len(target)


def assert_same_slopes(model, weights, loss, *data):
    found, gradients = model.gradients(*data)
    loss.backward()
    assert_same_gradients(gradients, {key: w.grad.numpy() for key, w in weights.items() if w.grad is not None})
    assert_close(found, loss.item(), dtype=next(iter(gradients.values())).dtype)


def assert_agrees(model, forward, x):
    """`forward` takes PyTorch's weights and input. The loss is the squared error from random targets."""
    weights = shared_weights(model)
    prediction = forward(weights, torch.tensor(x))
    assert_close(model(x), prediction.detach())
    y = normal(*prediction.shape, seed=1)
    assert_same_slopes(model, weights, squared_error(prediction, y), x, y)


def linear(weights, x, source, target):
    return F.linear(x, weights[f"{source}->{target}"], weights[f"{target}.bias"])


@pytest.mark.parametrize("name", ["relu", "tanh", "sigmoid", "gelu", "silu", "elu", "leaky_relu", "softplus"])
def test_activations(build, name):
    model = build(f"x: input[5] -> h: hidden[19]({name}) -> y: output[3]")
    assert_agrees(model, lambda w, x: linear(w, getattr(F, name)(linear(w, x, "x", "h")), "h", "y"), normal(7, 5))


@pytest.mark.parametrize("kind", ["classes", "shares", "sigmoid"])
def test_mlp_with_cross_entropy(build, kind):
    final = "sigmoid" if kind == "sigmoid" else "softmax"
    model = build(f"x: input[20] -> a: hidden[33](relu) -> b: hidden[17] -> y: output[5]({final})")
    w, x = shared_weights(model), normal(13, 20)
    logits = linear(w, linear(w, linear(w, torch.tensor(x), "x", "a").relu(), "a", "b").tanh(), "b", "y")
    y = np.arange(13) % 5 if kind == "classes" else torch.tensor(normal(13, 5)).softmax(1).numpy()
    loss = F.binary_cross_entropy_with_logits if kind == "sigmoid" else F.cross_entropy
    assert_close(model(x), (logits.sigmoid() if kind == "sigmoid" else logits.softmax(1)).detach())
    assert_same_slopes(model, w, loss(logits, torch.tensor(y), reduction="sum") / 13, x, y)


def test_cnn(build):
    model = build("""
        x: input[1, 14, 12] -[conv(5, padding=2)]-> a: kernel[6](relu) -[maxpool(2)]-> p: pool
        -[conv(3)]-> b: kernel[16](relu) -[avgpool(2)]-> q: pool -> h: hidden[20](relu) -> y: output[10]""")

    def forward(w, x):
        x = F.max_pool2d(F.conv2d(x, w["x->a"], w["a.bias"], padding=2).relu(), 2)
        x = F.avg_pool2d(F.conv2d(x, w["p->b"], w["b.bias"]).relu(), 2)
        return linear(w, linear(w, x.flatten(1), "q", "h").relu(), "h", "y")

    assert_agrees(model, forward, normal(5, 1, 14, 12))


def assert_style_agrees(build, style, shape, channels, peer):
    """A layer comes first, so that the gradient that passes back through the style is compared too."""
    model = build(f"x: input{list(shape)} -[one_to_one]-> h: hidden(linear) -[{style}]-> y: output{channels}")
    assert_agrees(model, lambda w, x: peer(w, x * w["x->h"].view(shape) + w["h.bias"].view(shape)), normal(3, *shape))


@pytest.mark.parametrize(
    ("style", "lengths", "size", "options"),
    [
        ("conv", [17], 4, {"stride": 3, "padding": 2}),
        ("conv", [9, 8], [3, 2], {"stride": [2, 1], "padding": [1, 2], "dilation": [1, 3]}),
        ("conv", [7, 6], 3, {"groups": 3, "padding": 1}),
        ("conv", [7, 6], [4, 3], {"padding": "same", "dilation": [1, 2]}),
        ("conv", [7, 6], 1, {"stride": 2}),
        ("conv", [5, 4, 6], [2, 3, 2], {"stride": [1, 1, 2], "padding": 1}),
        ("deconv", [7], 4, {"stride": 3, "padding": 1, "output_padding": 2}),
        ("deconv", [4, 5], [3, 2], {"stride": [2, 3], "padding": [1, 0], "dilation": [2, 1]}),
        ("deconv", [4, 3], 3, {"stride": 2, "groups": 3}),
        ("deconv", [3, 2, 4], 2, {"stride": [2, 1, 2], "output_padding": [1, 0, 0]}),
    ],
)
@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_convolutions(build, style, lengths, size, options):
    function = getattr(F, f"{'conv' if style == 'conv' else 'conv_transpose'}{len(lengths)}d")
    written = f"{style}({size}, {', '.join(f'{name}={value}' for name, value in options.items())})"
    assert_style_agrees(build, written, (6, *lengths), [9], lambda w, h: function(h, w["h->y"], w["y.bias"], **options))


@pytest.mark.parametrize("style", ["conv", "deconv"])
@pytest.mark.parametrize(
    ("sources", "targets", "groups"), [(19, 19, 19), (5, 15, 5), (10, 5, 5), (48, 96, 6), (72, 48, 24), (24, 88, 8)]
)
def test_depthwise_and_bundled_groups(build, style, sources, targets, groups):
    function = F.conv2d if style == "conv" else F.conv_transpose2d
    written = f"{style}(3, 2, padding=1, groups={groups})"
    assert_style_agrees(
        build,
        written,
        (sources, 6, 5),
        [targets],
        lambda w, h: function(h, w["h->y"], w["y.bias"], 2, 1, groups=groups),
    )


@pytest.mark.parametrize(
    ("style", "lengths", "peer"),
    [
        ("maxpool(3, 2, padding=1)", [9, 8], lambda h: F.max_pool2d(h, 3, 2, 1)),
        ("maxpool([2, 3, 1])", [5, 7, 2], lambda h: F.max_pool3d(h, (2, 3, 1))),
        ("maxpool", [5, 4], lambda h: h.amax((2, 3))),
        ("avgpool(3, 2, padding=1)", [9, 8], lambda h: F.avg_pool2d(h, 3, 2, 1, count_include_pad=False)),
        ("avgpool(4, 1)", [11], lambda h: F.avg_pool1d(h, 4, 1)),
        ("avgpool", [5, 4], lambda h: h.mean((2, 3))),
        ("interpolate([2, 1.7])", [4, 7], lambda h: F.interpolate(h, scale_factor=(2, 1.7))),
        ("interpolate(0.6)", [11], lambda h: F.interpolate(h, scale_factor=0.6)),
        ("interpolate(1.1)", [40], lambda h: F.interpolate(h, scale_factor=1.1)),
        ("interpolate(2.5, linear)", [5], lambda h: F.interpolate(h, scale_factor=2.5, mode="linear")),
        ("interpolate([2, 0.7], linear)", [4, 9], lambda h: F.interpolate(h, scale_factor=(2, 0.7), mode="bilinear")),
        ("interpolate(1.5, linear)", [3, 2, 5], lambda h: F.interpolate(h, scale_factor=1.5, mode="trilinear")),
    ],
)
def test_resampling(build, style, lengths, peer):
    assert_style_agrees(build, style, (3, *lengths), "", lambda w, h: peer(h))


def test_a_tied_deconv_is_the_transpose(build):
    model = build("""x: input[3, 7, 7] -[conv(3, 2), name=w]-> h: kernel[5](tanh)
                     -[deconv(3, 2), tied(w, transposed)]-> y: output[3]""")

    def forward(w, x):
        return F.conv_transpose2d(F.conv2d(x, w["w"], w["h.bias"], 2).tanh(), w["w"], w["y.bias"], 2)

    assert_agrees(model, forward, normal(2, 3, 7, 7))


def test_full_into_an_image_and_a_softmax_at_each_pixel(build):
    model = build("x: input[2, 3] -> y: output[4, 3, 5](softmax)")
    w, x, y = shared_weights(model), normal(6, 2, 3), np.arange(90).reshape(6, 3, 5) % 4
    logits = linear(w, torch.tensor(x).flatten(1), "x", "y").view(6, 4, 3, 5)
    assert_close(model(x), logits.softmax(1).detach())
    assert_same_slopes(model, w, F.cross_entropy(logits, torch.tensor(y), reduction="sum") / 6, x, y)


def recurrent_parameters(weights, layer, suffix):
    """PyTorch has a second bias, which matters only inside a GRU's candidate."""
    bias = weights[f"{layer}.bias"]
    inner = weights.get(f"{layer}.loop_bias", bias[:0])
    return {
        f"weight_ih_l0{suffix}": weights[f"x->{layer}"],
        f"weight_hh_l0{suffix}": weights[f"{layer}@1->{layer}"],
        f"bias_ih_l0{suffix}": bias,
        f"bias_hh_l0{suffix}": F.pad(inner, (len(bias) - len(inner), 0)),
    }


@pytest.mark.parametrize("ragged", [False, True], ids=["even", "ragged"])
@pytest.mark.parametrize("both_ways", [False, True], ids=["forward", "bidirectional"])
@pytest.mark.parametrize(("cell", "peer"), [("lstm", nn.LSTM), ("gru", nn.GRU), ("recurrent", nn.RNN)])
def test_recurrent_layers(build, cell, peer, both_ways, ragged):
    layers = {"f": "", "b": "_reverse"} if both_ways else {"f": ""}
    lines = [
        f"x -> {name}: {cell}[19](backward={int(name == 'b')}) -[identity]-> y; {name} -[last]-> end" for name in layers
    ]
    model = build("\n".join(["x: input[5]; y: output; end: output", *lines]))
    weights, x, lengths = shared_weights(model), normal(4, 6, 5), np.array([3, 6, 1, 5] if ragged else [6] * 4)
    parameters = {
        k: v for name, suffix in layers.items() for k, v in recurrent_parameters(weights, name, suffix).items()
    }
    packed = nn.utils.rnn.pack_padded_sequence(torch.tensor(x), lengths, batch_first=True, enforce_sorted=False)
    steps, state = torch.func.functional_call(peer(5, 19, bidirectional=both_ways).double(), parameters, (packed,))
    steps = nn.utils.rnn.pad_packed_sequence(steps, batch_first=True)[0].view(4, 6, -1, 19).sum(2)
    end = (state[0] if cell == "lstm" else state).sum(0)

    valid, y = np.arange(6) < lengths[:, None], {"y": normal(4, 6, 19), "end": normal(4, 19)}
    x[~valid] = y["y"][~valid] = np.nan
    outputs = model(x, lengths if ragged else None)
    assert_close(outputs["y"], steps.detach())
    assert_close(outputs["end"], end.detach())
    loss = squared_error(steps[valid], y["y"][valid]) + squared_error(end, y["end"])
    assert_same_slopes(model, weights, loss, x, y, lengths if ragged else None)


def test_layernorm(build):
    model = build("x: input[5] -> h: hidden[19](linear) -> n: layernorm -> y: output[3]")

    def forward(w, x):
        return linear(w, F.layer_norm(linear(w, x, "x", "h"), (19,), w["n.scale"], w["n.shift"]), "n", "y")

    assert_agrees(model, forward, normal(7, 5))


def test_batchnorm_in_training_and_after(build):
    model = build("x: input[2, 5, 4] -[conv(1)]-> h: kernel[3] -> n: batchnorm(tanh) -> y: output[2]")
    w, x, y = shared_weights(model), normal(7, 2, 5, 4), normal(7, 2)
    mean, variance = torch.zeros(3).double(), torch.ones(3).double()

    def forward(training):
        h = F.conv2d(torch.tensor(x), w["x->h"], w["h.bias"])
        return linear(
            w, F.batch_norm(h, mean, variance, w["n.scale"], w["n.shift"], training).tanh().flatten(1), "n", "y"
        )

    assert_same_slopes(model, w, squared_error(forward(True), y), x, y)
    model.fit(x, y, optimizer="sgd(0)", epochs=1)
    count = 7 * 5 * 4  # PyTorch averages the unbiased variance, where the prelude averages the one that it divides by
    variance.copy_(0.9 + (variance - 0.9) * (count - 1) / count)
    assert_close(model.weights["n.mean"], mean)
    assert_close(model.weights["n.variance"], variance)
    assert_close(model(x), forward(False).detach())


@pytest.mark.parametrize(("decay", "clip"), [(0, 0), (0.3, 0), (0.3, 0.5), (0, 1000)])
@pytest.mark.parametrize(
    ("optimizer", "peer"),
    [
        ("sgd(0.05)", lambda groups: torch.optim.SGD(groups, 0.05)),
        ("sgd(0.05, momentum=0.8)", lambda groups: torch.optim.SGD(groups, 0.05, momentum=0.8)),
        ("adam(0.01)", lambda groups: torch.optim.AdamW(groups, 0.01)),
        ("adam(0.02, 0.5, 0.9, 0.01)", lambda groups: torch.optim.AdamW(groups, 0.02, (0.5, 0.9), 0.01)),
    ],
)
def test_optimizers(build, optimizer, peer, decay, clip):
    model = build("x: input[5] -> h: hidden[19] -> y: output[3]")
    w, x, y = shared_weights(model), normal(13, 5), normal(13, 3)
    descent = peer([{"params": [weight], "weight_decay": decay * ("->" in key)} for key, weight in w.items()])
    wanted = np.zeros(3)
    for epoch in range(3):
        for rows in (slice(0, 5), slice(5, 10), slice(10, 13)):
            descent.zero_grad()
            loss = squared_error(linear(w, linear(w, torch.tensor(x[rows]), "x", "h").tanh(), "h", "y"), y[rows])
            loss.backward()
            if clip:  # not `clip_grad_norm_`, which adds 1e-6 to the norm
                norm = nn.utils.get_total_norm([weight.grad for weight in w.values()])
                for weight in w.values():
                    weight.grad *= min(1, clip / norm)
            descent.step()
            wanted[epoch] += loss.item() * len(x[rows]) / 13
    options = {"optimizer": optimizer, "batch": 5, "decay": decay, "clip": clip, "shuffle": False}
    losses = model.fit(x, y, epochs=1, **options).loss + model.fit(x, y, epochs=2, **options).loss
    assert_close(losses, wanted, dtype=model.weights["h.bias"].dtype)
    for key, weight in w.items():
        assert_close(model.weights[key], weight.detach(), key)


@pytest.mark.parametrize(
    ("schedule", "peer"),
    [
        ("linear", lambda descent: torch.optim.lr_scheduler.LinearLR(descent, 1, 0, 6)),
        ("cosine", lambda descent: torch.optim.lr_scheduler.CosineAnnealingLR(descent, 6)),
    ],
)
def test_schedules(build, schedule, peer):
    model = build("x: input[5] -> y: output[3]")
    w, x, y = shared_weights(model), normal(8, 5), normal(8, 3)
    groups = [{"params": [weight], "weight_decay": 0.3 * ("->" in key)} for key, weight in w.items()]
    descent = torch.optim.AdamW(groups, 0.1)
    scheduler = peer(descent)
    for rows in (slice(0, 5), slice(5, 8)) * 3:
        descent.zero_grad()
        squared_error(linear(w, torch.tensor(x[rows]), "x", "y"), y[rows]).backward()
        descent.step()
        scheduler.step()
    model.fit(x, y, epochs=3, batch=5, optimizer="adam(0.1)", decay=0.3, schedule=schedule, shuffle=False)
    for key, weight in w.items():
        assert_close(model.weights[key], weight.detach(), key)
