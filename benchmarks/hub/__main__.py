"""Checks that real models agree with their own libraries, from raw text or a photo: `make hub`.

The libraries run under another interpreter, because transformers needs an older `tokenizers` than nndsl does.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from importlib.resources import files
from pathlib import Path

import numpy as np
from PIL import Image

import nndsl

TOLERANCE = 1e-4  # of the largest output
MODELS = {  # each with its function in references.py
    "sentence-transformers/all-MiniLM-L6-v2": "sentences",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english": "text_classes",
    "distilbert/distilgpt2": "language",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "language",
    "google/vit-base-patch16-224": "photo_classes",
    "facebook/dinov2-small": "photo_features",
    "timm/resnet18.a1_in1k": "timm_classes",
}
MORE_MODELS = {  # the other families and layouts
    "google-bert/bert-base-uncased": "sentences",
    "FacebookAI/roberta-base": "sentences",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "sentences",
    "microsoft/resnet-50": "photo_classes",
    "timm/resnet50.a1_in1k": "timm_classes",
}
TEXTS = [
    "The film was slow, but I would gladly watch it again.",
    "Dreadful.",
    "Naïve café-goers paid €3.50 in 東京 🙂 [SEP]",
    "",
    " ".join(f"Sentence {number} makes this longer than any model reads." for number in range(70)),
]
PROMPTS = [
    " ".join(f"On day {number} the ship sailed {7 * number} miles." for number in range(1, 21)),
    "What is the capital of France?",
    "In Japanese, “thank you” is ありがと",
]
STEPS = 40


def photos_in(folder: Path) -> list[str]:
    """The two of scikit-learn, and an upright part of one, whose margins are odd."""
    photos = [str(files("sklearn.datasets.images") / name) for name in ("china.jpg", "flower.jpg")]
    Image.open(photos[0]).crop((100, 0, 401, 427)).save(upright := folder / "upright.png")
    return [*photos, str(upright)]


def compared(name: str, wanted: dict[str, np.ndarray], photos: list[str], options: argparse.Namespace) -> list[str]:
    """A row of the table, whose last cell says whether the model agrees."""
    model = nndsl.from_pretrained(name, options.target, threads=options.threads)
    (output,) = model.spec.graph.outputs
    layers = {"output": output.name, "logits": f"{output.name}.x"}
    x = photos if model.preparation.framing else PROMPTS[:1] if output.ahead else TEXTS
    found = model(x, read=list(layers.values()))
    errors = {
        key: np.abs(found[layer] - wanted[key]).max() / np.abs(wanted[key]).max()
        for key, layer in layers.items()
        if key in wanted
    }
    ours, theirs = [], list(wanted.get("texts", wanted.get("labels", [])))
    if "labels" in wanted:
        ours = [model.preparation.classes[output.name][number] for number in found[output.name].argmax(1)]
    if "texts" in wanted:
        chats = [[{"role": "user", "content": PROMPTS[1]}]] if model.preparation.tokenizer.chat_template else []
        ours = [model.generate(prompt, STEPS, temperature=0) for prompt in (*PROMPTS, *chats)]
    same = f"{sum(map(str.__eq__, ours, theirs))} of {len(theirs)}" if theirs else ""
    agrees = ours == theirs and all(error <= TOLERANCE for error in errors.values())
    return [name, *(f"{errors[key]:.1e}" if key in errors else "" for key in layers), same, "yes" if agrees else "NO"]


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.hub", description=__doc__)
    parser.add_argument("peers", help="a Python that has transformers, sentence-transformers and timm")
    parser.add_argument("--more", action="store_true", help="also check five models of the other layouts")
    parser.add_argument("--only", default="", metavar="TEXT", help="check only the models with this in their names")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--threads", type=int)
    options = parser.parse_args()
    models = {
        name: kind for name, kind in (MODELS | (MORE_MODELS if options.more else {})).items() if options.only in name
    }
    if not models:
        parser.error(f"no model has {options.only!r} in its name")
    with tempfile.TemporaryDirectory() as folder:
        photos = photos_in(Path(folder))
        jobs = {name: (kind, f"{folder}/{number}.npz") for number, (name, kind) in enumerate(models.items())}
        request = {"models": jobs, "texts": TEXTS, "prompts": PROMPTS, "steps": STEPS, "photos": photos}
        command = [options.peers, Path(__file__).with_name("references.py")]
        subprocess.run(command, input=json.dumps(request), text=True, check=True)
        print("| model | output | logits | same labels or texts | agrees |\n| --- | --- | --- | --- | --- |")
        verdicts = []
        for name, (_, path) in jobs.items():
            with np.load(path) as wanted:
                row = compared(name, dict(wanted), photos, options)
            print(f"| {' | '.join(row)} |", flush=True)
            verdicts.append(row[-1])
    return int("NO" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
