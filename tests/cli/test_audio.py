"""An effect is learned from a dry and a wet WAV file, and put on another."""

import json
import struct
import tracemalloc
import wave
from pathlib import Path

import numpy as np
import pytest
import safetensors
import soundfile
from scipy.io import wavfile

import nndsl
from benchmarks.audio import overdrive, plucks
from nndsl.data import audio
from nndsl.model import Model

RATE = 8000
AMP = """network Amp(width=8) {
  dry: input -> h: gru[width] -> wet: output
  train backprop(optimizer=adam(0.02), epochs=1, batch=32, clip=1, schedule=cosine)
}"""
TRAIN = "train amp.zoo --data dry.wav --labels wet.wav --target cpu --threads 1 -o amp.safetensors"
RUN = "run amp.safetensors --target cpu"
DRY = plucks(4, 0, RATE).astype("float32")
WET = overdrive(DRY, RATE).astype("float32")


def write(name, samples, rate=RATE):
    wavfile.write(name, rate, np.asarray(samples, "float32"))


def read(name):
    return soundfile.read(name, dtype="float32")[0]


def esr(found, wanted):
    return np.sum((found - wanted) ** 2, dtype=float) / np.sum(wanted**2, dtype=float)


def save_gain(gain, rate=RATE):
    """A model with time, which multiplies each sample by `gain`."""
    model = nndsl.parse(
        "network Gain { x: input[1] -> h: hidden[1](linear) -> y: output[1]; h -[delayed]-> h }"
    ).compile()
    for key, weight in model.weights.items():
        model.weights[key] = np.full(weight.shape, {"x->h": gain, "h->y": 1}.get(key, 0))
    model.preparation.sample_rate = rate
    model.save("amp.safetensors")
    return model


@pytest.fixture(autouse=True)
def recordings(nndsl_says):
    Path("amp.zoo").write_text(AMP)
    write("dry.wav", DRY)
    write("wet.wav", WET)


def test_an_effect_is_learned_and_carries_over_to_another_recording(nndsl_says):
    said = nndsl_says(f"{TRAIN} --epochs 20")
    assert "trained on 3.6 s at 8,000 Hz in windows of 320 samples" in said.out
    assert "held out: error-to-signal ratio" in said.out and "note" not in said.err
    write("guitar.wav", guitar := plucks(3, 1, RATE))
    assert "wrote 3.0 s at 8,000 Hz to out.wav" in nndsl_says(f"{RUN} --input guitar.wav -o out.wav").err
    assert soundfile.info("out.wav").samplerate == nndsl.load_model("amp.safetensors").preparation.sample_rate == RATE
    assert esr(read("out.wav"), overdrive(guitar, RATE)) < 0.02
    assert not guitar[:100].any() and np.ptp(read("out.wav")[:100]) < 1e-4  # no click


def test_the_holdout_is_the_end_of_the_sound_and_is_scored_as_run_plays_it(nndsl_says):
    dry, wet = (np.pad(samples[DRY != 0], (0, RATE)) for samples in (DRY, WET))
    write("dry.wav", dry)
    write("wet.wav", wet)
    result = json.loads(nndsl_says(f"{TRAIN} --json").out)
    first = result["rows"]
    assert first == pytest.approx(0.9 * (len(dry) - RATE), abs=1)
    nndsl_says(f"{RUN} --input dry.wav -o out.wav")
    score = result["scores"]["wet"]
    assert score["esr"] == pytest.approx(esr(read("out.wav")[first:], wet[first:]), rel=1e-4)
    gain = np.linalg.lstsq(dry[first:, None], wet[first:])[0]
    assert score["baseline"] == pytest.approx(esr(gain * dry[first:], wet[first:]), rel=1e-4)
    assert json.loads(nndsl_says(f"{TRAIN} --json --holdout 0").out)["scores"] == {}


def test_each_training_sample_after_the_first_washout_counts_and_no_held_out_one(nndsl_says, monkeypatch):
    calls = []
    fit = Model.fit
    monkeypatch.setattr(Model, "fit", lambda *data, **options: calls.append((data, options)) or fit(*data, **options))
    write("dry.wav", ramp := np.arange(1, 20_001))
    write("wet.wav", ramp)
    nndsl_says(f"{TRAIN} --window 16")
    (((_, x, *_), options),) = calls
    weights = options["sample_weight"]
    assert not weights[:, :4].any() and weights[:, 4:].all()
    assert np.array_equal(np.unique(x["dry"][weights > 0]), ramp[4:18_000])


def test_a_long_file_keeps_its_state_and_its_score_across_blocks_in_bounded_memory(nndsl_says):
    nndsl_says(TRAIN)
    dry, wet = np.tile(DRY, 60), np.tile(WET, 60)
    write("long.wav", dry)
    write("long-wet.wav", wet)
    nndsl_says(f"{RUN} --input dry.wav -o out.wav")  # which compiles the stream
    tracemalloc.start()
    try:
        said = nndsl_says(f"{RUN} --input long.wav --labels long-wet.wav -o out.wav --json")
        assert tracemalloc.get_traced_memory()[1] < dry.nbytes
    finally:
        tracemalloc.stop()
    out = read("out.wav")
    after_silence = np.pad(dry[: 3 * audio.BLOCK], (RATE // 10, 0))
    whole = nndsl.load_model("amp.safetensors")(after_silence[None, :, None])[0, RATE // 10 :, 0]
    np.testing.assert_allclose(out[: len(whole)], whole, atol=1e-5)
    assert json.loads(said.out)["scores"]["wet"]["esr"] == pytest.approx(esr(out, wet), rel=1e-5)


def test_channels_are_features(nndsl_says):
    stereo = np.column_stack([DRY, plucks(4, 1, RATE)])
    write("dry.wav", stereo)
    write("wet.wav", stereo[:, ::-1] * [1, -0.5] + stereo * 0.5)
    nndsl_says(f"{TRAIN} --epochs 5")
    nndsl_says(f"{RUN} --input dry.wav -o out.wav")
    assert esr(read("out.wav"), read("wet.wav")) < 0.02
    write("mono.wav", DRY)
    said = nndsl_says(f"{RUN} --input mono.wav -o out.wav", 1)
    assert "mono.wav has 1 channel, and `dry` has the size [2]" in said.err


def test_a_model_trains_on_with_its_rate_and_scaling_and_holds_out_no_sample_that_it_has_seen(nndsl_says):
    nndsl_says(f"{TRAIN} --holdout 0.05")
    again = "train amp.safetensors --data dry.wav --labels wet.wav --target cpu -o more.safetensors --json"
    rows = json.loads(nndsl_says(again).out)["rows"]
    assert rows == np.flatnonzero(DRY)[-round(0.05 * np.count_nonzero(DRY))]
    write("dry.wav", DRY / 2)
    nndsl_says(again)
    before, after = (nndsl.load_model(f"{name}.safetensors").preparation for name in ("amp", "more"))
    assert before.to_json() == after.to_json()
    write("dry.wav", DRY, 16_000)
    assert "this model was trained at 8,000 Hz" in nndsl_says(again, 1).err


def test_only_a_model_with_a_rate_needs_format_6():
    for rate, wanted in (None, 5), (RATE, 6):
        save_gain(1, rate)
        with safetensors.safe_open("amp.safetensors", "numpy") as file:
            fields = json.loads(file.metadata()["nndsl"])
        assert (fields["format"], "sample_rate" in fields["preparation"]) == (wanted, bool(rate))
    save_gain(1, -RATE)
    with pytest.raises(nndsl.ZooError, match="sample rate is out of range"):
        nndsl.load_model("amp.safetensors")


def test_a_sweep_ranks_by_the_ratio(nndsl_says):
    said = nndsl_says("sweep amp.zoo -D width=8 --data dry.wav --labels wet.wav --workers 1 --window 16 -o out --json")
    assert 0 < json.loads(said.out)["best"]["scores"]["esr"] < 1


@pytest.mark.parametrize(
    ("container", "subtype", "step"),
    [
        ("WAV", "PCM_U8", 2**-7),
        ("WAV", "PCM_16", 2**-15),
        ("WAV", "PCM_24", 2**-23),
        ("WAV", "PCM_32", 2**-24),
        ("WAV", "DOUBLE", 0),
        ("WAVEX", "PCM_24", 2**-23),
        ("WAVEX", "FLOAT", 0),
        ("RF64", "PCM_16", 2**-15),
    ],
)
def test_each_encoding_is_read_at_full_scale_and_refused_if_cut_short(nndsl_says, container, subtype, step):
    save_gain(1)
    soundfile.write("take", DRY, RATE, subtype, format=container)
    nndsl_says(f"{RUN} --input take -o out.wav")
    np.testing.assert_allclose(read("out.wav"), DRY, rtol=0, atol=step)
    Path("take").write_bytes(Path("take").read_bytes()[:-1000])
    assert "take is cut short" in nndsl_says(f"{RUN} --input take -o out.wav", 1).err


@pytest.mark.parametrize("size", [6, 0xFFFFFFFF, 0x7FFFF000])
def test_extra_chunks_and_the_sizes_that_a_pipe_leaves_unknown(nndsl_says, size):
    save_gain(1)
    with wave.open("take.wav", "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(struct.pack("<3h", 16384, -32768, 1))
    plain = Path("take.wav").read_bytes()
    body = b"WAVEJUNK\3\0\0\0abc\0" + plain[12:40] + struct.pack("<I", size) + plain[44:]
    body += b"iXML\4\0\0\0<a/>" * (size == 6)
    Path("take.wav").write_bytes(b"RIFF" + struct.pack("<I", max(size, len(body))) + body)
    nndsl_says(f"{RUN} --input take.wav -o out.npy")
    assert np.load("out.npy").tolist() == [[0.5], [-1], [2**-15]]


def test_what_passes_full_scale_is_kept_and_noted(nndsl_says):
    save_gain(4, rate=None)
    write("take.wav", [0.1, 0.5, -0.375], 44_100)
    said = nndsl_says(f"{RUN} --input take.wav -o out.wav")
    assert "out.wav peaks 6 dB above full scale, with 2 of its samples over it" in said.err
    assert read("out.wav") == pytest.approx([0.4, 2, -1.5]) and soundfile.info("out.wav").samplerate == 44_100


def test_a_late_fault_leaves_the_old_output(nndsl_says):
    save_gain(1e30)
    Path("out.wav").write_text("old")
    for last, message in (np.nan, "take.wav holds nan at 10.000 s"), (1e30, "at 10.000 s"):
        write("take.wav", np.append(np.zeros(10 * RATE), last))
        assert message in nndsl_says(f"{RUN} --input take.wav -o out.wav", 1).err
        assert Path("out.wav").read_text() == "old" and not list(Path().glob(".*.part"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: write("wet.wav", WET, 44_100), "dry.wav has a sample rate of 8,000 Hz, and wet.wav of 44,100 Hz"),
        (lambda: write("wet.wav", WET[:-1]), "dry.wav has 32,000 samples, and wet.wav has 31,999"),
        (lambda: write("wet.wav", np.column_stack([WET, WET])), "dry.wav has 1 channel, and wet.wav has 2"),
        (lambda: write("wet.wav", 0 * WET), "wet.wav is silent"),
        (lambda: write("dry.wav", []), "dry.wav has a header, but no samples"),
        (lambda: Path("dry.wav").write_bytes(b""), "dry.wav is empty"),
        (lambda: Path("wet.wav").write_bytes(Path("wet.wav").read_bytes()[:30]), "wet.wav is not a WAV file, or is"),
        (lambda: Path("dry.wav").write_text("a,b\n1,2\n" * 9), "dry.wav is not a WAV file"),
        (lambda: soundfile.write("wet.wav", WET, RATE, format="FLAC"), "wet.wav is FLAC, not WAV"),
        (lambda: Path("wet.wav").unlink(), "cannot read wet.wav"),
    ],
)
def test_a_bad_pair_is_refused(nndsl_says, spoil, message):
    spoil()
    assert message in nndsl_says(TRAIN, 1).err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (
            f"{RUN} --input fast.wav -o out.wav",
            "fast.wav has a sample rate of 48,000 Hz, and this model was trained at",
        ),
        (f"{RUN} --input penguins.csv -o out.wav", "penguins.csv is not a WAV file"),
        (f"{RUN} --input dry.wav -o dry.wav", "it is one of the inputs"),
        (f"{RUN} --input dry.wav --read h --read y -o out.wav", "out.wav can hold one layer, not 2"),
        ("train amp.zoo --data dry.wav -o m.safetensors", "`--labels wet.wav`"),
        (TRAIN.replace("amp.zoo", "feed_forward"), "dry.wav is audio, and `FeedForward` has no time"),
        (TRAIN.replace("amp.zoo", "lstm"), "does not take and give a number at each step"),
        (TRAIN.replace("amp.zoo", "forecaster"), "one output whose targets are given"),
        (TRAIN.replace("amp.zoo", "back.zoo"), "cannot go step by step through dry.wav"),
    ],
)
def test_what_does_not_go_with_audio_is_refused(nndsl_says, command, message):
    save_gain(1)
    write("fast.wav", DRY, 48_000)
    Path("back.zoo").write_text(AMP.replace("[width]", "[width](backward=true)"))
    assert message in nndsl_says(command, 1).err


@pytest.mark.parametrize(("lag", "words"), [(200, "200 samples behind"), (-30, "30 samples ahead of")])
def test_a_pair_that_is_not_lined_up_is_noted(nndsl_says, lag, words):
    write("wet.wav", -np.roll(np.tanh(20 * DRY), lag))
    assert f"wet.wav seems to be {words} dry.wav" in nndsl_says(TRAIN).err


def test_unrelated_sounds_have_no_latency():
    assert audio.latency(*np.random.default_rng(0).normal(size=(2, RATE))) == 0
