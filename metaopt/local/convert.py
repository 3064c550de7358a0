"""Turn safetensors weights of the SmolLM2 and SmolLM3 families into GGUF, without torch."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import gguf
import numpy as np
import safetensors
from gguf import GGMLQuantizationType as Encoding
from numpy.typing import NDArray

from metaopt.errors import InputError

USE_GGUF = 'Name a GGUF build of it instead, as "owner/repo/file.gguf" or as a path.'


class Architecture(NamedTuple):
    name: gguf.MODEL_ARCH
    pre_tokenizer: str  # llama.cpp builds them in, and knows them by name
    steps: list[str]  # of that pre-tokenizer, as tokenizer.json lists them
    encoding: Encoding  # of its layers


ARCHITECTURES = {
    "LlamaForCausalLM": Architecture(
        gguf.MODEL_ARCH.LLAMA, "smollm", ["Digits", "ByteLevel"], Encoding.Q8_0
    ),
    # At 3 billion parameters, 8 bits are too slow on a CPU.
    "SmolLM3ForCausalLM": Architecture(
        gguf.MODEL_ARCH.SMOLLM3, "smaug-bpe", ["Split", "ByteLevel"], Encoding.Q4_0
    ),
}


def check_supported(repo: str, folder: Path) -> Architecture:
    """Refuse any other model, which would convert without complaint and then talk nonsense."""
    config = _read(folder / "config.json")
    splitter = _read(folder / "tokenizer.json").get("pre_tokenizer") or {}
    features = [key for key in ("rope_scaling", "attention_bias", "mlp_bias") if config.get(key)]
    stated = ", ".join(config.get("architectures") or ["(not stated)"])
    if not (architecture := ARCHITECTURES.get(stated)):
        found = f"the architecture {stated}"
    elif features or "rope_theta" not in config:
        found = ", ".join(features) or "no rope_theta"
    elif [step["type"] for step in splitter.get("pretokenizers", [])] != architecture.steps:
        found = "another tokenizer"
    else:
        return architecture
    raise InputError(
        f"{repo}: metaopt converts only models built like SmolLM2 or SmolLM3, and this one has"
        f" {found}. {USE_GGUF}"
    )


def convert(repo: str, folder: Path, target: Path) -> None:
    shards = sorted(folder.glob("model*.safetensors"))
    if not shards:
        raise InputError(f"{repo}: it has no model.safetensors. {USE_GGUF}")
    config, architecture = _read(folder / "config.json"), check_supported(repo, folder)
    writer = gguf.GGUFWriter(target, gguf.MODEL_ARCH_NAMES[architecture.name])
    writer.add_name(repo)
    _add_shape(writer, config)
    writer.add_tokenizer_pre(architecture.pre_tokenizer)
    _add_tokenizer(writer, folder, config["vocab_size"])
    names = gguf.get_tensor_name_map(architecture.name, config["num_hidden_layers"])
    for name, weights in _tensors(shards):
        if "q_proj" in name:
            weights = _interleave(weights, config["num_attention_heads"])
        elif "k_proj" in name:
            weights = _interleave(weights, config["num_key_value_heads"])
        encoding = Encoding.Q8_0 if "embed" in name else architecture.encoding
        encoding = encoding if weights.ndim == 2 else Encoding.F32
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
    types = {
        token["id"]: gguf.TokenType.CONTROL if token["special"] else gguf.TokenType.USER_DEFINED
        for token in added
    }
    writer.add_tokenizer_model("gpt2")
    writer.add_token_list([texts.get(index, f"[PAD{index}]") for index in range(size)])
    writer.add_token_types([types.get(index, gguf.TokenType.NORMAL) for index in range(size)])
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
