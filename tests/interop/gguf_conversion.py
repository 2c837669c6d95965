"""Converts a SmolLM2 checkpoint to the GGUF file that `llama-server` loads."""

import json
from pathlib import Path

import gguf
import numpy
import safetensors
from huggingface_hub import snapshot_download

INTEGER_SETTINGS = {
    "block_count": "num_hidden_layers",
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
}


def convert_checkpoint(repository, output_path):
    file_names = ["config.json", "tokenizer.json", "model.safetensors"]
    directory = Path(snapshot_download(repository, allow_patterns=file_names))
    config, tokenizer = (json.loads((directory / name).read_bytes()) for name in file_names[:2])
    writer = gguf.GGUFWriter(output_path, "llama")
    for key, config_key in INTEGER_SETTINGS.items():
        writer.add_uint32(f"llama.{key}", config[config_key])
    writer.add_float32("llama.rope.freq_base", config["rope_theta"])
    writer.add_float32("llama.attention.layer_norm_rms_epsilon", config["rms_norm_eps"])
    _add_vocabulary(writer, tokenizer, config["eos_token_id"])
    name_map = gguf.TensorNameMap(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, tensor in safetensors.deserialize((directory / file_names[2]).read_bytes()):
        gguf_name = name_map.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(gguf_name, _convert_tensor(name, tensor, head_size))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _add_vocabulary(writer, tokenizer, end_token_id):
    tokens = [token for token, _ in sorted(tokenizer["model"]["vocab"].items(), key=lambda x: x[1])]
    token_types = [gguf.TokenType.NORMAL] * len(tokens)
    for added_token in tokenizer["added_tokens"]:
        token_types[added_token["id"]] = gguf.TokenType.CONTROL
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types(token_types)
    writer.add_token_merges(tokenizer["model"]["merges"])
    writer.add_eos_token_id(end_token_id)
    writer.add_add_bos_token(False)


def _convert_tensor(name, tensor, head_size):
    # A bfloat16 is the upper half of a float32.
    bits = numpy.frombuffer(tensor["data"], numpy.uint16).astype(numpy.uint32) << 16
    values = bits.view(numpy.float32).reshape(tensor["shape"])
    if "q_proj" in name or "k_proj" in name:
        # llama.cpp pairs adjacent rows, and the checkpoint pairs rows half a head apart.
        row_order = numpy.arange(len(values)).reshape(-1, 2, head_size // 2).swapaxes(1, 2)
        values = values[row_order.ravel()]
    return values if values.ndim == 1 else values.astype(numpy.float16)
