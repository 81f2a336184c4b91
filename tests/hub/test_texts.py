"""A model with a tokenizer takes texts, and a language model gives them."""

import pickle
from dataclasses import replace

import checkpoints
import numpy as np
import pandas as pd
import pytest
from checkpoints import LETTERS, POSITIONS
from numerics import assert_close

import nndsl
from nndsl import ZooError


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    checkpoint = checkpoints.gpt2()
    return checkpoint, nndsl.from_pretrained(checkpoint.write(tmp_path_factory.mktemp("gpt2")), "reference")


@pytest.fixture
def reciter(gpt2):
    """Makes a model with that tokenizer, which after each of these tokens writes the next."""

    def make(*tokens):
        spec = "network N { t: tokens[%d] -> y: output(softmax, bias=false, target=next(t)) }"
        model = nndsl.parse(spec % len(LETTERS)).compile("reference")
        weights = np.zeros((len(LETTERS), len(LETTERS)))
        numbers = list(map(LETTERS.index, tokens))
        weights[numbers[1:], numbers[:-1]] = 100
        model.weights["t->y"] = weights
        model.preparation.tokenizer = gpt2[1].preparation.tokenizer
        return model

    return make


def test_texts_give_what_their_tokens_do_also_after_saving(tmp_path):
    checkpoint = checkpoints.bert(pooling="mean")
    model = nndsl.from_pretrained(checkpoint.write(tmp_path), "reference")
    texts = ["A véry GOOD films!", "", "what [SEP]", "bad, " * 20]
    tokens = [[2, 5, 10, 6, 8, 9, 11, 3], [2, 3], [2, 1, 3, 3], [2, 7, 12, 7, 12, 7, 12, 3]]  # the last is cut to 8
    wanted = np.array([checkpoint(row) for row in tokens])
    model.save(tmp_path / "saved.safetensors")
    for each in model, nndsl.load_model(tmp_path / "saved.safetensors", "reference"), pickle.loads(pickle.dumps(model)):
        assert_close(each(texts), wanted)
    for x in np.array(texts), np.array(texts)[:, None], iter(texts), pd.DataFrame({"id": range(4), "text": texts}):
        assert_close(model(x), wanted)
    assert model([]).shape == (0, checkpoints.WIDTH)
    for x, lengths, words in [
        ("a", None, "list of texts"),
        ([("a", "film")], None, "no pairs"),
        (["a"], [1], "own lengths"),
        (["a\ud800"], None, "row 0"),
        (["a", np.nan], None, "row 1 holds nan"),
    ]:
        with pytest.raises(ZooError, match=words):
            model(x, lengths)


def test_a_classifier_knows_its_labels_and_learns_from_texts(tmp_path):
    checkpoint = checkpoints.bert("DistilBert")
    model = nndsl.from_pretrained(checkpoint.write(tmp_path), "reference")
    assert model.preparation.classes == {"label": ["bad", "good", "mixed"]}
    texts = ["good film", "bad"]
    before = model.loss(texts, [1, 0])
    assert before == pytest.approx(-np.log([checkpoint([2, 6, 8, 3])[1], checkpoint([2, 7, 3])[0]]).mean())
    assert model.loss(texts, ["good", "bad"]) == before
    with pytest.raises(ZooError, match="unknown class `fine`"):
        model.loss(texts, ["fine", "bad"])
    model.fit(texts, [1, 0], epochs=2, holdout=(["bad", "good film"], ["bad", "good"]))
    assert model.loss(texts, [1, 0]) < before


def test_the_tokenizers_config_decides_its_case(tmp_path):
    checkpoint = checkpoints.bert()
    checkpoint.files["tokenizer_config.json"] = {"do_lower_case": False}
    tokenizer = nndsl.from_pretrained(checkpoint.write(tmp_path), "reference").preparation.tokenizer
    assert tokenizer.names(tokenizer.encode(["Good films"])[0]) == ["[CLS]", "[UNK]", "film", "##s", "[SEP]"]


def test_special_tokens_are_read_from_their_older_file_too(tmp_path):
    checkpoint = checkpoints.bert()
    checkpoint.files["special_tokens_map.json"] = {"cls_token": "[MASK]", "additional_special_tokens": ["very"]}
    tokenizer = nndsl.from_pretrained(checkpoint.write(tmp_path), "reference").preparation.tokenizer
    assert tokenizer.names(tokenizer.encode(["verygood"])[0]) == ["[MASK]", "very", "good", "[SEP]"]
    with pytest.raises(ZooError, match="list of texts"):
        tokenizer.rows("good")


def test_an_encoders_onnx_file_takes_the_lengths_of_its_padded_texts(tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    checkpoint = checkpoints.bert(pooling="mean")
    model = nndsl.from_pretrained(checkpoint.write(tmp_path), "reference")
    model.to_onnx(tmp_path / "m.onnx")
    tokens, lengths = (x.astype(np.int64) for x in model.preparation.tokenizer.rows(["good", "a bad film"]))
    (found,) = onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"token": tokens, "lengths": lengths})
    assert_close(found[0], checkpoint([2, 6, 3]))


def test_weights_alone_take_the_numbers_of_tokens(tmp_path):
    checkpoint = checkpoints.bert()
    del checkpoint.files["vocab.txt"]
    model = nndsl.from_pretrained(checkpoint.write(tmp_path), "reference")
    assert_close(model(checkpoint.example[None])[0], checkpoint(checkpoint.example))


def test_greedy_text_follows_the_forward_pass(gpt2):
    checkpoint, model = gpt2
    tokens = list(map(LETTERS.index, "a▁cat"))
    for _ in range(6):
        tokens.append(checkpoint(tokens)[-1].argmax())
    wanted = "".join(LETTERS[token] for token in tokens[5:]).replace("▁", " ")
    assert model.generate("a cat", 6, temperature=0, until=None) == wanted
    first, second = model.generate(["a cat"] * 2, 12, temperature=50, until=None, seed=1)
    assert second != first == model.generate("a cat", 12, temperature=50, until=None, seed=1)


def test_text_stops_at_the_end_token_unless_told_not_to(reciter):
    model = reciter("<s>", "a", "▁", "<0xC3>", "<0xA9>", "b", "\n", "</s>", "c", "d", "e")
    assert model.generate("a", 9) == " éb\n"
    assert model.generate(["", "b"], 9) == model.generate(pd.Series(["", "b"]), 9) == ["a éb\n", "\n"]
    assert model.generate("a", 9, until=None) == " éb\n</s>cde"
    assert model.generate("a", 2) == " "  # half a character is no text
    assert model.generate("a", 9, until="éb") == " "
    assert model.generate("a", 9, until=["\nx", "zzz"]) == " éb\n"
    assert model.generate("a", 9, until=LETTERS.index("b")) == " é"
    assert model.generate([[LETTERS.index("b")]], 4).tolist() == [[3, 1, 1, 1]]
    with pytest.raises(ZooError, match="empty text"):
        model.generate("a", 9, until="")


def test_a_chat_goes_through_the_models_template_in_a_sandbox(reciter):
    model = reciter(":", "o", "k", "</s>")
    tokenizer = model.preparation.tokenizer
    messages = [{"role": "user", "content": "{{ hi }}"}]
    assert tokenizer.chat(messages) == "<s>user:{{ hi }}\na:"
    assert model.generate([{"role": "user", "content": "hi"}], 9) == "ok"
    asks = "{{ tools is none }} {{ documents is none }} {{ strftime_now('%Y') | length }}"
    assert replace(tokenizer, chat_template=asks).chat(messages) == "True True 4"
    with pytest.raises(ZooError, match="message 0 needs a `role`"):
        model.generate([{"content": "hi"}], 9)
    for template, words in [
        (None, "no chat template"),
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages.append(1) }}", "unsafe"),
    ]:
        with pytest.raises(ZooError, match=words):
            replace(tokenizer, chat_template=template).chat(messages)


def test_no_sequence_runs_past_the_table_of_positions(gpt2, tmp_path):
    _, model = gpt2
    words = f"at most {POSITIONS} steps, and this would make {POSITIONS + 1}"
    assert model(["a" * POSITIONS]).shape == (1, POSITIONS, len(LETTERS))
    with pytest.raises(ZooError, match=words):
        model(["a" * (POSITIONS + 1)])
    with pytest.raises(ZooError, match=words):
        model.generate("abc", POSITIONS - 2)
    with pytest.raises(ZooError, match=words):
        model.export(tmp_path / "gpt.o", steps=POSITIONS + 1)


@pytest.mark.parametrize(("kind", "step"), [("tokens[2]", [1]), ("input[1]", [[1.0]])])
def test_a_stream_stops_at_the_longest_too(kind, step):
    stream = (
        nndsl.parse(f"network N {{ x: {kind}(longest=3) -[delayed]-> y: output[1] }}").compile("reference").stream()
    )
    for _ in range(3):
        stream.step(np.array(step))
    with pytest.raises(ZooError, match="`x` takes at most 3 steps, and this would make 4"):
        stream.step(np.array(step))


def test_only_an_input_has_a_longest():
    with pytest.raises(ZooError, match="only an input"):
        nndsl.parse("network N { x: input[1] -> y: output[1](longest=3) }")
