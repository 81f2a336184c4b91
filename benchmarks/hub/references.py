"""What each model's own library gives. It runs in an environment of its own: see `__main__.py`.

Reads a JSON request from standard input, and writes an .npz. It imports nothing of nndsl.
"""

import json
import sys

import numpy as np
import torch
import transformers
from PIL import Image


def sentences(name, texts, **_):
    from sentence_transformers import SentenceTransformer

    return {"output": SentenceTransformer(name, device="cpu").encode(texts)}


def text_classes(name, texts, **_):
    inputs = transformers.AutoTokenizer.from_pretrained(name)(texts, padding=True, truncation=True, return_tensors="pt")
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name)
    logits = model(**inputs).logits
    return {"output": logits.softmax(1), "logits": logits, "labels": _labels(model, logits)}


def language(name, prompts, steps, **_):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    logits = model(**tokenizer(prompts[0], return_tensors="pt")).logits
    requests = [tokenizer(prompt, return_tensors="pt") for prompt in prompts]
    if tokenizer.chat_template:
        chat = [{"role": "user", "content": prompts[1]}]
        requests.append(
            tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_tensors="pt", return_dict=True)
        )
    texts = []
    for inputs in requests:
        made = model.generate(**inputs, max_new_tokens=steps, do_sample=False, pad_token_id=tokenizer.eos_token_id)
        texts.append(tokenizer.decode(made[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True))
    return {"output": logits.softmax(2), "logits": logits, "texts": texts}


def _pixels(name, photos):
    """By Pillow, as these models were trained. The torchvision back end rounds some pixels to the next level."""
    processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
    return processor([Image.open(photo) for photo in photos], return_tensors="pt")


def photo_classes(name, photos, **_):
    model = transformers.AutoModelForImageClassification.from_pretrained(name)
    logits = model(**_pixels(name, photos)).logits
    return {"output": logits.softmax(1), "logits": logits, "labels": _labels(model, logits)}


def photo_features(name, photos, **_):
    return {"output": transformers.AutoModel.from_pretrained(name)(**_pixels(name, photos)).pooler_output}


def timm_classes(name, photos, **_):
    import timm

    model = timm.create_model(f"hf-hub:{name}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    logits = model(torch.stack([transform(Image.open(photo)) for photo in photos]))
    return {"output": logits.softmax(1), "logits": logits}


def _labels(model, logits):
    return [model.config.id2label[int(number)] for number in logits.argmax(1)]


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    request = json.load(sys.stdin)
    with torch.no_grad():
        for name, (kind, path) in request.pop("models").items():
            np.savez(path, **{key: np.asarray(x) for key, x in globals()[kind](name, **request).items()})
