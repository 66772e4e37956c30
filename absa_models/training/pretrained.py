"""Loading of pretrained encoders and their tokenizers from a directory or the Hugging Face Hub."""

import json
from pathlib import Path
from typing import Any

import tokenizers
import torch
from safetensors.torch import load_file
from torch import Tensor

from absa_models.networks.encoders import PretrainedEncoder
from absa_models.networks.research.fusion import FusionEncoder
from absa_models.text.token_features import PinyinTokenizer
from absa_models.text.tokenization import SubwordTokenizer, Tokenizer
from absa_schemas.errors import AbsaError

_PINYIN_MAP_FILE = "config/pinyin_map.json"
_PINYIN_SYLLABLES_FILE = "config/pinyin2tensor.json"
_FUSION_MODULE_NAMES = {
    "pinyin_embeddings.embedding": "letters",
    "pinyin_embeddings.conv": "syllable",
    "glyph_embeddings.embedding": "glyphs",
    "glyph_map": "glyph_map",
    "map_fc": "fuse",
}
"""Maps ChineseBERT's module names under `bert.embeddings.` to those of `FusionEncoder`."""


def load_pretrained_encoder(name: str) -> tuple[PretrainedEncoder, Tokenizer]:
    """Return the encoder and tokenizer of `name`, a directory or a Hugging Face model name."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        if (Path(name) / _PINYIN_MAP_FILE).is_file() or (not Path(name).exists() and "chinesebert" in name.lower()):
            return _load_chinesebert(name)
        model, loading_info = transformers.AutoModel.from_pretrained(
            name, use_safetensors=True, dtype=torch.float32, output_loading_info=True
        )
        tokenizer_config = json.loads(transformers.AutoTokenizer.from_pretrained(name).backend_tokenizer.to_str())
    except (OSError, ValueError) as error:
        raise AbsaError(
            f"the encoder {name} cannot be loaded: {str(error).splitlines()[0]}\n"
            "Set --encoder to a Hugging Face name, a directory with safetensors weights, or conv."
        ) from None
    _reject_unused_embeddings(name, list(loading_info["unexpected_keys"]))
    return PretrainedEncoder(model), _build_normalizing_tokenizer(tokenizer_config)


def _build_normalizing_tokenizer(tokenizer_config: dict[str, Any]) -> SubwordTokenizer:
    """Return the tokenizer of `tokenizer_config`, with NFKC normalization and, if it is uncased, lowercasing."""
    normalizers = [{"type": "NFKC"}]
    if tokenizer_config["normalizer"]:
        normalizers.append(tokenizer_config["normalizer"])
    # bert-base-chinese does not enable lowercasing, although its vocabulary has no uppercase Latin letters.
    if tokenizer_config["model"]["type"] == "WordPiece" and "A" not in tokenizer_config["model"]["vocab"]:
        normalizers.append({"type": "Lowercase"})
    tokenizer_config["normalizer"] = {"type": "Sequence", "normalizers": normalizers}
    return SubwordTokenizer(tokenizers.Tokenizer.from_str(json.dumps(tokenizer_config)))


def _reject_unused_embeddings(name: str, unexpected_keys: list[str]) -> None:
    """Raise AbsaError if `unexpected_keys` include embedding weights: the model would run, but with wrong inputs."""
    unused_keys = sorted(key for key in unexpected_keys if "embeddings." in key and not key.endswith("_ids"))
    if unused_keys:
        raise AbsaError(
            f"the encoder {name} has embedding weights that would be unused: {', '.join(unused_keys)}. "
            f"A ChineseBERT directory requires {_PINYIN_MAP_FILE}; otherwise choose another --encoder."
        )


def _load_chinesebert(name: str) -> tuple[FusionEncoder, Tokenizer]:
    """Load a checkpoint that has the layout of ShannonAI/ChineseBERT-base."""
    from huggingface_hub import snapshot_download
    from transformers import BertConfig, BertModel

    file_names = [
        "config.json",
        "vocab.txt",
        "model.safetensors",
        "pytorch_model.bin",
        _PINYIN_MAP_FILE,
        _PINYIN_SYLLABLES_FILE,
    ]
    directory = Path(name if Path(name).is_dir() else snapshot_download(name, allow_patterns=file_names))
    weights = {_convert_weight_name(key): tensor for key, tensor in _read_weights(directory).items()}
    config = BertConfig.from_json_file(directory / "config.json")
    encoder = FusionEncoder(BertModel(config))
    try:
        missing_keys, unexpected_keys = encoder.load_state_dict(weights, strict=False)
    except RuntimeError as error:
        raise AbsaError(f"{name} does not have ChineseBERT's tensor shapes. Download it again. ({error})") from None
    _reject_unused_embeddings(name, unexpected_keys)
    if missing_keys:
        raise AbsaError(f"{name} lacks {', '.join(missing_keys[:5])}. Download the complete ChineseBERT checkpoint.")

    vocabulary = (directory / "vocab.txt").read_text(encoding="utf-8").removesuffix("\n").split("\n")
    token_ids = {token: index for index, token in enumerate(vocabulary)}
    wordpiece_tokenizer = tokenizers.BertWordPieceTokenizer(token_ids, lowercase=True)
    syllables_path = directory / _PINYIN_SYLLABLES_FILE
    pinyin_table = {
        "letters": json.loads((directory / _PINYIN_MAP_FILE).read_bytes())["char2idx"],
        "syllables": json.loads(syllables_path.read_bytes()) if syllables_path.exists() else {},
    }
    tokenizer = _build_normalizing_tokenizer(json.loads(wordpiece_tokenizer.to_str()))
    return encoder, PinyinTokenizer(tokenizer, pinyin_table)


def _read_weights(directory: Path) -> dict[str, Tensor]:
    if (directory / "model.safetensors").exists():
        return load_file(directory / "model.safetensors")
    # ChineseBERT is published in PyTorch's format. `weights_only` loads tensors and rejects arbitrary code.
    weights: dict[str, Tensor] = torch.load(directory / "pytorch_model.bin", map_location="cpu", weights_only=True)
    return weights


def _convert_weight_name(key: str) -> str:
    """Return the `FusionEncoder` state dict key for the ChineseBERT checkpoint `key`."""
    key = key.removeprefix("bert.")
    module_name, _, tensor_name = key.removeprefix("embeddings.").rpartition(".")
    if module_name in _FUSION_MODULE_NAMES:
        return f"{_FUSION_MODULE_NAMES[module_name]}.{tensor_name}"
    return f"model.{key}"


def project_embeddings(embeddings: Tensor, size: int) -> Tensor:
    """Return at most `size` principal components of the centred, normalized `embeddings`, with a deviation of 1."""
    vectors = torch.nn.functional.normalize(embeddings - embeddings.mean(0), dim=1)
    projected: Tensor = vectors @ torch.linalg.svd(vectors, full_matrices=False).Vh[:size].T
    return projected / projected.std(correction=0).clamp(min=1e-6)
