"""Turn safetensors weights of the SmolLM2 family into GGUF, without torch."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import safetensors
from gguf import GGMLQuantizationType as Encoding
from numpy.typing import NDArray

from metaopt.errors import InputError

# llama.cpp builds its pre-tokenizers in; this is the one that it calls "smollm".
PRE_TOKENIZER = ["Digits", "ByteLevel"]
USE_GGUF = 'Name a GGUF build of it instead, as "owner/repo/file.gguf" or as a path.'


def check_supported(repo: str, folder: Path) -> None:
    """Any other model would convert without complaint and then talk nonsense."""
    config = _read(folder / "config.json")
    splitter = _read(folder / "tokenizer.json").get("pre_tokenizer") or {}
    features = [key for key in ("rope_scaling", "attention_bias", "mlp_bias") if config.get(key)]
    if config.get("architectures") != ["LlamaForCausalLM"]:
        found = f"the architecture {', '.join(config.get('architectures') or ['(not stated)'])}"
    elif features or "rope_theta" not in config:
        found = ", ".join(features) or "no rope_theta"
    elif [step["type"] for step in splitter.get("pretokenizers", [])] != PRE_TOKENIZER:
        found = "another tokenizer"
    else:
        return
    raise InputError(
        f"{repo}: metaopt converts only models built like SmolLM2, and this one has {found}. "
        + USE_GGUF
    )


def convert(repo: str, folder: Path, target: Path) -> None:
    shards = sorted(folder.glob("model*.safetensors"))
    if not shards:
        raise InputError(f"{repo}: it has no model.safetensors. {USE_GGUF}")
    config = _read(folder / "config.json")
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_name(repo)
    _add_shape(writer, config)
    _add_tokenizer(writer, folder, config["vocab_size"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in _tensors(shards):
        if "q_proj" in name:
            weights = _interleave(weights, config["num_attention_heads"])
        elif "k_proj" in name:
            weights = _interleave(weights, config["num_key_value_heads"])
        encoding = Encoding.Q8_0 if weights.ndim == 2 else Encoding.F32
        writer.add_tensor(
            names[name.removesuffix(".weight")] + ".weight",
            gguf.quantize(weights, encoding),
            raw_dtype=encoding,
        )
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _read(path: Path) -> dict[str, Any]:
    return json.loads(path.read_bytes()) if path.exists() else {}


def _add_shape(writer: gguf.GGUFWriter, config: dict[str, Any]) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])


def _add_tokenizer(writer: gguf.GGUFWriter, folder: Path, size: int) -> None:
    tokenizer = _read(folder / "tokenizer.json")
    added = tokenizer["added_tokens"]
    texts = {index: text for text, index in tokenizer["model"]["vocab"].items()}
    texts |= {token["id"]: token["content"] for token in added}
    special = {token["id"] for token in added if token["special"]}
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list([texts.get(index, f"[PAD{index}]") for index in range(size)])
    writer.add_token_types(
        [gguf.TokenType.CONTROL if i in special else gguf.TokenType.NORMAL for i in range(size)]
    )
    vocabulary = gguf.SpecialVocab(folder, load_merges=True)
    vocabulary.add_special_token["bos"] = False  # the chat template writes it
    vocabulary.add_to_gguf(writer, quiet=True)


def _tensors(shards: list[Path]) -> Iterator[tuple[str, NDArray[np.float32]]]:
    for shard in shards:
        # numpy has no bfloat16, so the bytes go through gguf's decoders.
        tensors = safetensors.deserialize(shard.read_bytes())  # type: ignore[no-untyped-call]
        for name, tensor in sorted(tensors):
            data = np.frombuffer(tensor["data"], np.uint8)
            yield name, gguf.dequantize(data, Encoding[tensor["dtype"]]).reshape(tensor["shape"])


def _interleave(weights: NDArray[np.float32], heads: int) -> NDArray[np.float32]:
    """Transformers rotates the two halves of a head; llama.cpp rotates neighbouring rows."""
    return weights.reshape(heads, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
