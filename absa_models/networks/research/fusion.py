"""ChineseBERT's input layer (Sun et al. 2021): the fused token, pinyin and glyph embeddings of a character."""

from typing import Any

import torch
from torch import Tensor, nn

from absa_models.networks.encoders import PretrainedEncoder
from absa_models.text.token_features import (
    CONTINUATION_FLAG,
    FEATURE_MULTIPLIER,
    MAX_SYLLABLE_LENGTH,
    PINYIN_LETTER_COUNT,
)

FUSION = "fusion"
FONT_COUNT = 3
GLYPH_SIZE = 24
_LETTER_EMBEDDING_SIZE = 128


class FusionEncoder(PretrainedEncoder):
    """An encoder for `PinyinTokenizer` ids. `model` adds the position and token type embeddings, and normalizes."""

    def __init__(self, model: Any) -> None:
        super().__init__(model)
        vocabulary_size, embedding_size = model.get_input_embeddings().weight.shape
        self.letters = nn.Embedding(PINYIN_LETTER_COUNT, _LETTER_EMBEDDING_SIZE)
        self.syllable = nn.Conv1d(_LETTER_EMBEDDING_SIZE, embedding_size, 2)
        # Glyph images are fixed input features, so they are frozen.
        self.glyphs = nn.Embedding.from_pretrained(
            torch.zeros(vocabulary_size, FONT_COUNT * GLYPH_SIZE**2), freeze=True
        )
        self.glyph_map = nn.Linear(FONT_COUNT * GLYPH_SIZE**2, embedding_size)
        self.fuse = nn.Linear(3 * embedding_size, embedding_size)
        # The identity on the token embedding preserves a plain BERT's output. The pinyin and glyph embeddings are
        # initialized at the scale of the token embeddings, so that they do not dominate the first training steps.
        nn.init.eye_(self.fuse.weight)
        nn.init.zeros_(self.fuse.bias)
        nn.init.normal_(self.letters.weight, std=0.05)
        nn.init.normal_(self.glyph_map.weight, std=0.003)

    def _build_model_inputs(self, ids: Tensor) -> dict[str, Tensor]:
        token_ids = ids % CONTINUATION_FLAG
        # Each letter of the syllable is one digit of the id, in base PINYIN_LETTER_COUNT.
        divisors = [FEATURE_MULTIPLIER * PINYIN_LETTER_COUNT**index for index in range(MAX_SYLLABLE_LENGTH)]
        letters = self.letters(ids[..., None] // ids.new_tensor(divisors) % PINYIN_LETTER_COUNT)
        pinyin = self.syllable(letters.flatten(0, 1).transpose(1, 2)).amax(-1).unflatten(0, ids.shape)
        embeddings = [self.model.get_input_embeddings()(token_ids), pinyin, self.glyph_map(self.glyphs(token_ids))]
        return {"inputs_embeds": self.fuse(torch.cat(embeddings, dim=-1))}

    def get_config(self) -> dict[str, Any]:
        return {"model_type": FUSION, "inner": super().get_config()}
