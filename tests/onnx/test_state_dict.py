"""PyTorch's weights, taken by layer name, give PyTorch's own outputs."""

import numpy as np
import pytest
from exported import assert_same, session_of
from numerics import changed, copied, normal

import nndsl
from nndsl import ZooError
from nndsl.cli.main import main

torch = pytest.importorskip("torch")
save_file = pytest.importorskip("safetensors.torch").save_file
nn = torch.nn
pytestmark = pytest.mark.peers


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


def modules(**named):
    """With every number off its start."""
    torch.manual_seed(0)
    net = nn.ModuleDict(named).eval().requires_grad_(False)
    for key, tensor in net.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5 if key.endswith("running_var") else -0.6, 0.6)
    return net


def loaded(net, path, statements, declarations=""):
    save_file({key: tensor.clone() for key, tensor in net.state_dict().items()}, path)
    model = nndsl.parse(f"{declarations}\nnetwork Net {{ {statements} }}").compile("reference")
    model.load_weights(path)
    return model


def data(*shape):
    return torch.tensor(normal(*shape), dtype=torch.float32)


def test_convolutions_norms_and_nested_modules(path):
    def block():
        return nn.ModuleDict({"conv": nn.Conv2d(4, 4, 3, padding=1, groups=2, bias=False), "bn": nn.BatchNorm2d(4)})

    net = modules(
        stem=nn.Sequential(nn.ConvTranspose2d(3, 4, 3, 2), nn.ReLU()),
        body=nn.ModuleList([block(), block()]),
        fc=nn.Linear(4 * 7 * 5, 6),
        norm=nn.LayerNorm(6),
        head=nn.Linear(6, 2),
        skip=nn.Linear(3 * 3 * 2, 2),
    )
    model = loaded(
        net,
        path,
        """x: input[3, 3, 2] -[deconv(3, 2)]-> stem_0: kernel[4](relu) -> body: 2 * Block -> fc: hidden[6](linear)
           -> norm: layernorm -[name=head]-> y: output[2]; x -[name=skip]-> y""",
        """network Block {
          x: input[4, 7, 5] -[conv(3, padding=1, groups=2), name=conv]-> bn: batchnorm[4](bias=false)
          -[identity]-> y: output
        }""",
    )
    h = net.stem(x := data(5, 3, 3, 2))
    for inner in net.body:
        h = inner.bn(inner.conv(h))
    assert_same(model(x.numpy()), (net.head(net.norm(net.fc(h.flatten(1)))) + net.skip(x.flatten(1))).numpy())


@pytest.mark.parametrize("bias", [True, False])
@pytest.mark.parametrize(("kind", "cell"), [(nn.RNN, "recurrent"), (nn.LSTM, "lstm"), (nn.GRU, "gru")])
def test_stacked_recurrences_in_both_directions(kind, cell, bias, path):
    net = modules(
        embed=nn.Embedding(3, 3), rnn=kind(3, 4, 2, bias=bias, batch_first=True, bidirectional=True), y=nn.Linear(8, 2)
    )
    options = f"bias={str(bias).lower()}"
    forward, backward = f"{cell}[4]({options})", f"{cell}[4]({options}, backward=true)"
    model = loaded(
        net,
        path,
        f"""x: tokens[3] -> embed: hidden[3](linear) -> rnn: {forward} -> rnn_l1: {forward} -> y: output[2]
            rnn -> rnn_l1_reverse: {backward}
            embed -> rnn_reverse: {backward} -> rnn_l1
            rnn_reverse -> rnn_l1_reverse -> y""",
    )
    x = torch.randint(3, (5, 7))
    assert_same(model(x.numpy()), net.y(net.rnn(net.embed(x))[0]).numpy())


def test_gates_go_by_the_names_of_the_ports(path):
    net = modules(h=nn.LSTMCell(3, 4))
    mine = """cell mine {
      ports i, o, f, g; loop full; role output
      c = sigmoid(f) * c@1 + sigmoid(i) * tanh(g); out = sigmoid(o) * tanh(c)
    }"""
    x = data(5, 2, 3)
    assert_same(
        loaded(net, path, "x: input[3] -> h: mine[4]", mine)(x.numpy())[:, 1], net.h(x[:, 1], net.h(x[:, 0]))[0].numpy()
    )


@pytest.mark.parametrize("bias", [True, False])
def test_attention_fits_whole(bias, path):
    net, x = modules(y=nn.MultiheadAttention(6, 2, bias=bias, batch_first=True)), data(3, 5, 6)
    spec = "x: input[6] -[attention(2, causal=false, query_bias={0})]-> y: output(bias={1})"
    flag = str(bias).lower()
    assert_same(loaded(net, path, spec.format(flag, flag))(x.numpy()), net.y(x, x, x)[0].numpy())
    if bias:
        with pytest.raises(ZooError, match="gives the queries a bias: write"):
            loaded(net, path, spec.format("false", flag))
        net.y.in_proj_bias[:6] = 0
        assert_same(loaded(net, path, spec.format("false", flag))(x.numpy()), net.y(x, x, x)[0].numpy())


def test_a_decoder_layer_of_a_transformer(path):
    net = modules(d=nn.TransformerDecoderLayer(6, 2, 8, 0, batch_first=True)).d
    spec = """
        x: input[6] -[attention(2, causal=true, query_bias=true), name=self_attn]-> a: pool -> norm1: layernorm
        memory: input[6](clock=source)
          -[attention(2, causal=false, query=norm1, query_bias=true), name=multihead_attn]-> b: pool
          -> norm2: layernorm -> linear1: hidden[8](relu) -> linear2: hidden[6](linear) -> norm3: layernorm
          -[identity]-> y: output
        x -[identity]-> a
        norm1 -[identity]-> b
        norm2 -[identity]-> linear2
    """
    x, memory = data(3, 5, 6), data(3, 7, 6)
    wanted = net(x, memory, tgt_mask=nn.Transformer.generate_square_subsequent_mask(5))
    assert_same(loaded(net, path, spec)({"x": x.numpy(), "memory": memory.numpy()}), wanted.numpy())


def test_a_tied_weight_must_be_the_same_twice(path):
    net, x = modules(embed=nn.Embedding(5, 3), y=nn.Linear(3, 5)), torch.arange(5)
    spec = "x: tokens[5] -[name=w]-> embed: hidden[3](linear, bias=false) -[tied(w, transposed)]-> y: output[5]"
    with pytest.raises(ZooError, match=r"`y.weight` differs"):
        loaded(net, path, spec)
    net.y.weight = net.embed.weight
    assert_same(loaded(net, path, spec)(x.numpy()), net.y(net.embed(x)).numpy())


@pytest.mark.parametrize(
    "dtype",
    [
        torch.float16,
        torch.bfloat16,
        torch.float64,
        torch.float8_e4m3fn,
        torch.float8_e5m2,
        torch.float8_e4m3fnuz,
        torch.float8_e5m2fnuz,
    ],
)
def test_other_precisions_load_exactly(dtype, path):
    net = modules(y=nn.Linear(3, 2)).to(dtype)
    model = loaded(net, path, "x: input[3] -> y: output[2]")
    np.testing.assert_array_equal(model.weights["x->y"], net.y.weight.double().numpy())


def test_four_bit_floats_are_refused_by_name(path):
    save_file({"y.weight": torch.zeros(2, 2, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)}, path)
    with pytest.raises(ZooError, match=r"`y\.weight` in .* has the type F4"):
        nndsl.parse("network N { x: input[4] -> y: output[2] }").compile("reference").load_weights(path)


def test_all_that_does_not_fit_is_in_one_message_and_nothing_changes(path):
    save_file(modules(first=nn.Linear(3, 4), h=nn.Linear(4, 5), y=nn.Linear(4, 2, bias=False)).state_dict(), path)
    model = nndsl.parse("network N { x: input[3] -> frist: hidden[4] -> h: hidden[4] -> y: output[2] }").compile(
        "reference"
    )
    before = copied(model.weights)
    with pytest.raises(ZooError) as caught:
        model.load_weights(path)
    assert caught.value.message.splitlines()[1:] == [
        "  `h.weight` gives (5, 4), and the weight `frist->h` is (4, 4)",
        "  `h.bias` gives (5,), and the weight `h.bias` is (4,)",
        "  it lacks `frist.weight`: did you mean `first.weight`?",
        "  it lacks `frist.bias`: did you mean `first.bias`?",
        "  it lacks `y.bias`: if the module has none, write `bias=false`",
        "  nothing uses its `first.bias`, `first.weight`",
    ]
    assert not changed(model.weights, before)


@pytest.mark.parametrize(
    ("module", "layers", "message"),
    [
        (nn.GRU(3, 4), "h: reset_first_gru[4]", "is no `recurrent`, `lstm` or `gru`"),
        (nn.GRU(3, 4), "h: lstm[4]", "4 times 4 rows"),
        (nn.GRU(3, 4), "h: lstm[3]", r"`h.weight_hh_l0` gives \(12, 4\)"),
        (nn.LSTM(3, 4), "h: peephole_lstm[4]", r"it lacks `h.c@1->h.i`"),
        (nn.LSTM(3, 4, 2), "h: lstm[4]", r"nothing uses its .*`h.weight_ih_l1`"),
        (nn.LSTM(3, 4), "h: lstm[4] -> h_l1: lstm[4]", r"it lacks `h.weight_ih_l1`"),
        (
            nn.LSTM(3, 4, bidirectional=True),
            "h: lstm[4] -[identity]-> y; x -> h_reverse: lstm[4]",
            "needs `backward=true`",
        ),
        (nn.LayerNorm(4), "g: pool[3](bias=false) -[full]-> h: layernorm[4]", "needs the `name=`"),
        (nn.LayerNorm(4), "g: pool[3](bias=false) -[full, name=fc]-> h: layernorm[4]", r"it lacks `fc.weight`"),
        (nn.Linear(3, 4), "h: hidden[4](bias=false)", "has a bias for `h`"),
    ],
)
def test_a_module_of_another_kind_is_refused(module, layers, message, path):
    with pytest.raises(ZooError, match=message):
        loaded(modules(h=module), path, f"x: input[3] -> {layers} -[identity]-> y: output")


def test_the_commands_take_it_as_weights(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net, x = modules(y=nn.Linear(3, 2)), data(4, 3)
    save_file(net.state_dict(), path)
    np.save("x.npy", x.numpy())
    (tmp_path / "net.zoo").write_text("network Net { x: input[3] -> y: output[2] }")
    spec = ["net.zoo", "--weights", path.name]
    assert main(["run", *spec, "--input", "x.npy", "--target", "reference", "-o", "y.npy"]) == 0
    assert_same(np.load("y.npy"), net.y(x).numpy())
    assert main(["export", *spec, "-o", "net.onnx"]) == 0
    assert_same(session_of("net.onnx").run(None, {"x": x.numpy()})[0], net.y(x).numpy())
