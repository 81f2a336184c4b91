"""llama.cpp, by its C interface, so that llama-cpp-python's own sampling costs nothing."""

import weakref
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import llama_cpp
import numpy as np
from scipy.special import softmax

from benchmarks.libraries.runner import Runner
from benchmarks.pretrained.rows import Decoding, Prompt
from benchmarks.pretrained.sources import config_of, short, weights_of

FORMATS = {"float32": "F32", "bfloat16": "BF16", "int8": "Q8_0"}
MICRO_BATCHES = (512, 128)
"""Its default, and one whose activations stay in the cache."""

_quiet = llama_cpp.llama_log_callback(lambda level, text, data: None)


def write_gguf(name: str, format_: str, path: Path) -> None:
    """As llama.cpp's converter writes a Llama, but with no vocabulary: the benchmark gives it token numbers."""
    import gguf

    config = config_of(name)
    head_size = config["hidden_size"] // config["num_attention_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_dimension_count(head_size)
    writer.add_rope_freq_base(config["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for key, weight in weights_of(name).items():
        if "q_proj" in key or "k_proj" in key:  # it turns neighbouring channels, and not those half a head apart
            weight = weight.reshape(-1, 2, head_size // 2, weight.shape[1]).swapaxes(1, 2).reshape(weight.shape)
        kind = gguf.GGMLQuantizationType[format_ if weight.ndim == 2 else "F32"]
        writer.add_tensor(names.get_name(key, [".weight"]), gguf.quantize(np.float32(weight), kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class _Session:
    def __init__(self, path: Path, row: Prompt, threads: int, has_flash: bool, micro_batch: int) -> None:
        llama_cpp.llama_log_set(_quiet, None)
        llama_cpp.llama_backend_init()
        model = llama_cpp.llama_model_load_from_file(bytes(path), llama_cpp.llama_model_default_params())
        settings = llama_cpp.llama_context_default_params()
        settings.n_ctx = settings.n_batch = row.ids.size + row.steps
        settings.n_ubatch = micro_batch
        settings.n_threads = settings.n_threads_batch = threads
        settings.flash_attn_type = (
            llama_cpp.LLAMA_FLASH_ATTN_TYPE_ENABLED if has_flash else llama_cpp.LLAMA_FLASH_ATTN_TYPE_DISABLED
        )
        self._context = context = llama_cpp.llama_init_from_model(model, settings)
        self._row = row
        weakref.finalize(self, lambda: (llama_cpp.llama_free(context), llama_cpp.llama_model_free(model)))

    def logits(self) -> np.ndarray:
        size = config_of(self._row.model)["vocab_size"]
        return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(self._context, -1), (size,))

    def generate(self) -> list[int]:
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(self._context), False)
        given = self._row.ids[0].tolist()
        made = []
        for _ in range(self._row.steps):
            tokens = (llama_cpp.llama_token * len(given))(*given)
            if status := llama_cpp.llama_decode(self._context, llama_cpp.llama_batch_get_one(tokens, len(given))):
                raise RuntimeError(f"llama_decode gave {status}")
            given = [int(self.logits().argmax())]
            made += given
        return made


def setups(row: Prompt, threads: int) -> Iterator[Runner]:
    format_ = FORMATS[row.precision]
    path = row.sources.converted(f"{short(row.model)}.{format_}.gguf", partial(write_gguf, row.model, format_))
    for has_flash in (True, False):
        for micro_batch in sorted({min(size, row.ids.size) for size in MICRO_BATCHES}):
            session = _Session(path, row, threads, has_flash, micro_batch)
            tokens = session.generate()
            answer = tokens if isinstance(row, Decoding) else softmax(session.logits())
            remarks = [format_, *["flash"] * has_flash, *[f"{micro_batch} at a time"] * (micro_batch < row.ids.size)]
            yield Runner(session.generate, answer, ", ".join(remarks))
