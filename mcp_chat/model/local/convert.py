"""A child process that converts SmolLM3's published weights to 4-bit GGUF. It prints its progress as a fraction."""

import json
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np

type Weights = np.ndarray[Any, np.dtype[Any]]


def read_tensors(weights_directory: Path) -> Iterator[tuple[str, Weights]]:
    """Yield the name and float32 weights of each tensor in the safetensors files in `weights_directory`.

    A file consists of the header length, a JSON header and raw data. The data is bfloat16, the upper 16 bits of a
    float32.
    """
    for path in sorted(weights_directory.glob("*.safetensors")):
        raw = np.memmap(path, np.uint8, "r")
        data_start = 8 + int.from_bytes(raw[:8].tobytes(), "little")
        for name, entry in json.loads(raw[8:data_start].tobytes()).items():
            if name != "__metadata__":
                start_offset, end_offset = entry["data_offsets"]
                bfloat16_bits = raw[data_start + start_offset : data_start + end_offset].view(np.uint16)
                yield name, (bfloat16_bits.astype(np.uint32) << 16).view(np.float32).reshape(entry["shape"])


def write_metadata(writer: gguf.GGUFWriter, config: dict[str, Any], tokenizer: dict[str, Any]) -> None:
    writer.add_name("SmolLM3 3B")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q4_0)

    tokens = {token_id: (text, gguf.TokenType.NORMAL) for text, token_id in tokenizer["model"]["vocab"].items()}
    for token in tokenizer["added_tokens"]:
        token_type = gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        tokens[token["id"]] = (token["content"], token_type)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smaug-bpe")
    writer.add_token_list([tokens[token_id][0] for token_id in sorted(tokens)])
    writer.add_token_types([tokens[token_id][1] for token_id in sorted(tokens)])
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def select_quantization(name: str, weights: Weights) -> gguf.GGMLQuantizationType:
    if weights.ndim == 1:
        return gguf.GGMLQuantizationType.F32
    if "embed" in name:
        return gguf.GGMLQuantizationType.Q8_0
    return gguf.GGMLQuantizationType.Q4_0


def interleave_rows(weights: Weights, head_count: int) -> Weights:
    """Reorder the rows of each attention head: llama.cpp rotates adjacent rows, and the publisher the two halves."""
    return weights.reshape(head_count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)


def convert_weights(weights_directory: Path, output_path: Path) -> None:
    config = json.loads((weights_directory / "config.json").read_bytes())
    tokenizer = json.loads((weights_directory / "tokenizer.json").read_bytes())
    temp_path = output_path.with_suffix(".partial")
    writer = gguf.GGUFWriter(temp_path, "smollm3")
    write_metadata(writer, config, tokenizer)

    name_map = gguf.get_tensor_name_map(gguf.MODEL_ARCH.SMOLLM3, config["num_hidden_layers"])
    total_weight_count = sum(path.stat().st_size for path in weights_directory.glob("*.safetensors")) // 2
    converted_count = 0
    for name, weights in read_tensors(weights_directory):
        if ".q_proj." in name:
            weights = interleave_rows(weights, config["num_attention_heads"])
        elif ".k_proj." in name:
            weights = interleave_rows(weights, config["num_key_value_heads"])
        quantization = select_quantization(name, weights)
        gguf_name = name_map.get_name(name, try_suffixes=[".weight"]) or name
        writer.add_tensor(gguf_name, gguf.quantize(weights, quantization), raw_dtype=quantization)
        converted_count += weights.size
        print(converted_count / total_weight_count, flush=True)

    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    temp_path.replace(output_path)


if __name__ == "__main__":
    job = json.loads(sys.stdin.buffer.readline())  # read as UTF-8, regardless of the system code page
    convert_weights(Path(job["weights_directory"]), Path(job["output_path"]))
