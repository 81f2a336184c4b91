"""What PyTorch's exporters write for common families of networks."""

import warnings

import pytest
from imported import assert_agrees, text_of

torch = pytest.importorskip("torch")
nn, F = torch.nn, torch.nn.functional
pytestmark = pytest.mark.peers


class Net(nn.Module):
    def __init__(self, function, **modules):
        super().__init__()
        self.function = function
        for name, module in modules.items():
            setattr(self, name, module)

    def forward(self, x):
        return self.function(self, x)


def conv(sources, targets, size=3, stride=1, **options):
    return nn.Conv2d(sources, targets, size, stride, size // 2, **options)


def basic(sources, width):
    stride = width // sources
    return Net(
        lambda m, x: F.relu(m.bn2(m.conv2(F.relu(m.bn1(m.conv1(x))))) + m.down(x)),
        conv1=conv(sources, width, 3, stride, bias=False),
        bn1=nn.BatchNorm2d(width),
        conv2=conv(width, width, bias=False),
        bn2=nn.BatchNorm2d(width),
        down=conv(sources, width, 1, stride) if stride > 1 else nn.Identity(),
    )


def resnet():
    return Net(
        lambda m, x: m.fc(F.adaptive_avg_pool2d(m.deep(m.stage(F.relu(m.stem(x)))), 1).flatten(1)),
        stem=conv(3, 4),
        stage=nn.Sequential(basic(4, 4), basic(4, 4), basic(4, 4)),
        deep=nn.Sequential(basic(4, 8), basic(8, 8), basic(8, 16)),
        fc=nn.Linear(16, 5),
    )


def mobile():
    gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), conv(8, 2, 1), nn.SiLU(), conv(2, 8, 1), nn.Hardsigmoid())
    excite = Net(lambda m, x: x * m.gate(x), gate=gate)
    return nn.Sequential(conv(3, 8, 1), nn.ReLU6(), conv(8, 8, groups=8), nn.Hardswish(), excite, conv(8, 4, groups=2))


def unet():
    def function(m, x):
        high = F.leaky_relu(m.a(x), 0.2)
        low = m.b(F.max_pool2d(high, 2))
        wide = F.interpolate(low, scale_factor=2), F.interpolate(low, scale_factor=2, mode="bilinear"), m.up(low)
        return m.c(torch.cat([high, *wide, x], 1)).softmax(1)

    return Net(function, a=conv(3, 4), b=conv(4, 2), up=nn.ConvTranspose2d(2, 3, 3, 2, 1, 1), c=conv(14, 3))


def densenet():
    def function(m, x):
        x = torch.cat([x, m.a(x)], 1)
        return F.avg_pool2d(F.max_pool2d(m.b(m.slope(m.norm(x))), 3, 2, ceil_mode=True), 3, 1, 1)

    return Net(function, a=conv(3, 2), norm=nn.BatchNorm2d(5), slope=nn.PReLU(5), b=conv(5, 2))


def convnext():
    def function(m, x):
        return x + m.b(F.gelu(m.a(m.norm(m.depthwise(x).permute(0, 2, 3, 1))))).permute(0, 3, 1, 2)

    return Net(function, depthwise=conv(3, 3, groups=3), norm=nn.LayerNorm(3), a=nn.Linear(3, 6), b=nn.Linear(6, 3))


def painter():
    return nn.Sequential(
        conv(3, 4, padding_mode="reflect"),
        nn.InstanceNorm2d(4, affine=True),
        nn.ELU(),
        conv(4, 8),
        nn.GroupNorm(2, 8),
        nn.PixelShuffle(2),
        nn.Upsample(scale_factor=2, mode="bilinear", align_corners=True),
    )


def gated():
    function = lambda m, x: F.log_softmax(m.c(m.norm(F.glu(m.a(x)) + torch.tanh(m.b(x)) * m.d(x).sigmoid())), -1)  # noqa: E731
    return Net(
        function, a=nn.Linear(6, 8), b=nn.Linear(6, 4), d=nn.Linear(6, 4), norm=nn.LayerNorm(4), c=nn.Linear(4, 3)
    )


def recurrent(kind, ending, **options):
    rnn = kind(6, 5, batch_first=True, **options)
    return Net(lambda m, x: m.fc(ending(*m.rnn(x))), rnn=rnn, fc=nn.Linear(5 * (1 + rnn.bidirectional), 3))


IMAGE, ROW, SERIES = (3, 8, 8), (6,), (4, 6)
FAMILIES = {
    "resnet": (resnet, IMAGE),
    "mobile": (mobile, IMAGE),
    "unet": (unet, IMAGE),
    "densenet": (densenet, IMAGE),
    "convnext": (convnext, IMAGE),
    "painter": (painter, IMAGE),
    "gated": (gated, ROW),
    "decoder": (
        lambda: nn.Sequential(nn.Linear(6, 18), nn.Unflatten(1, (2, 3, 3)), nn.ConvTranspose2d(2, 1, 4, 2, 1)),
        ROW,
    ),
    "each step": (gated, SERIES),
    "last step": (lambda: recurrent(nn.LSTM, lambda y, _: y[:, -1], num_layers=2, bidirectional=True), SERIES),
    "final state": (lambda: recurrent(nn.GRU, lambda _, h: torch.cat([h[0], h[1]], 1), bidirectional=True), SERIES),
    "mean": (lambda: recurrent(nn.RNN, lambda y, _: y.mean(1), nonlinearity="relu"), SERIES),
}


def exported(family, folder, dynamo=False, opset=None):
    make, shape = FAMILIES[family]
    torch.manual_seed(0)
    net, path = make().eval(), folder / "net.onnx"
    for name, values in net.state_dict().items():
        if "norm" in name or "bn" in name or "running" in name:
            values.copy_(torch.rand(values.shape) + 0.5)
    free = {0: "batch", 1: "time"} if shape == SERIES else {0: "batch"}
    sizes = {"dynamic_shapes": (free,)} if dynamo else {"dynamic_axes": {"x": free}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        x = torch.randn(2, *shape)
        torch.onnx.export(net, (x,), path, input_names=["x"], dynamo=dynamo, opset_version=opset, **sizes)
    return path


@pytest.mark.parametrize("opset", [13, 20])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_torchscript_exporter(family, opset, tmp_path):
    assert_agrees(exported(family, tmp_path, opset=opset))


@pytest.mark.parametrize("family", ["resnet", "unet", "last step"])
def test_the_dynamo_exporter(family, tmp_path):
    pytest.importorskip("onnxscript")
    assert_agrees(exported(family, tmp_path, dynamo=True))


def test_residual_blocks_are_folded_and_keep_their_names(tmp_path):
    model = assert_agrees(exported("resnet", tmp_path), target="cpu")
    text = text_of(model)
    assert "-> stage: 3 * Block(4)\n" in text
    assert [text.count(call) for call in ("network ", "Down(8)", "Block(8)", "Down(16)")] == [3, 1, 1, 1]
    assert model.weights["stage.2.x->stage.2.conv1"].shape == (4, 4, 3, 3)


@pytest.mark.parametrize("opset", [12, 20])
def test_an_activation_is_one_word_however_it_was_spelt_out(opset, tmp_path):
    text = text_of(assert_agrees(exported("convnext", tmp_path, opset=opset)))
    assert "-> norm: layernorm\n" in text and "-> a: kernel[6](gelu)\n" in text
    text = text_of(assert_agrees(exported("mobile", tmp_path, opset=opset)))
    assert all(f"({name})" in text for name in ("relu6", "silu", "hard_swish", "hard_sigmoid"))


class Translator(Net):
    def forward(self, src, tgt):
        return self.inner(src, tgt)


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_transformer_becomes_two_stacks_of_blocks(dynamo, tmp_path):
    """The TorchScript exporter writes the lengths that it traced into the file."""
    if dynamo:
        pytest.importorskip("onnxscript")
    torch.manual_seed(0)
    net = Translator(None, inner=nn.Transformer(8, 2, 2, 2, 12, 0, batch_first=True)).eval()
    for values in net.state_dict().values():
        values.add_(torch.randn(values.shape) / 4)
    free = {"src": {0: "batch", 1: "length"}, "tgt": {0: "batch", 1: "time"}}
    sizes = {"dynamic_shapes": free} if dynamo else {"dynamic_axes": {name: {0: "batch"} for name in free}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        examples = torch.randn(2, 5, 8), torch.randn(2, 4, 8)
        torch.onnx.export(net, examples, tmp_path / "net.onnx", input_names=list(free), dynamo=dynamo, **sizes)
    text = text_of(assert_agrees(tmp_path / "net.onnx"))
    assert "2 * Block\n" in text and "2 * DecoderBlock\n" in text and "clock=tgt" in text
