"""Encoders, which map ids and a mask, each (batch, n), to hidden states (batch, n, hidden_size)."""

import dataclasses
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

CONV = "conv"
TABLE = "table"


class Encoder(nn.Module):
    """The base class of all encoders."""

    hidden_size: int

    def encode_pair(self, ids: Tensor, mask: Tensor, segment_mask: Tensor) -> Tensor:
        """Encode two concatenated texts. segment_mask: (batch, n), true for the tokens of the second text."""
        hidden_states: Tensor = self(ids, mask)
        return hidden_states

    def get_config(self) -> dict[str, Any]:
        """Return the config from which `architectures.build_encoder` rebuilds this encoder."""
        raise NotImplementedError


class PretrainedEncoder(Encoder):
    """A wrapper for any BERT-like model of the transformers library."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        model.pooler = None
        self.model = model
        self.hidden_size = model.config.hidden_size

    def forward(self, ids: Tensor, mask: Tensor, **model_inputs: Tensor) -> Tensor:
        attention_bias = torch.where(mask, 0.0, -1e4)[:, None, None, :]
        outputs = self.model(**self._build_model_inputs(ids), attention_mask=attention_bias, **model_inputs)
        hidden_states: Tensor = outputs.last_hidden_state
        return hidden_states

    def encode_pair(self, ids: Tensor, mask: Tensor, segment_mask: Tensor) -> Tensor:
        if getattr(self.model.config, "type_vocab_size", 1) < 2:
            return self.forward(ids, mask)
        return self.forward(ids, mask, token_type_ids=segment_mask.long())

    def _build_model_inputs(self, ids: Tensor) -> dict[str, Tensor]:
        """Return the keyword arguments that pass `ids` to the model."""
        return {"input_ids": ids}

    def get_config(self) -> dict[str, Any]:
        return {key: value for key, value in self.model.config.to_diff_dict().items() if not key.startswith("_")}


class TableEncoder(Encoder):
    """Static token embeddings that do not depend on context, as in word2vec."""

    def __init__(self, vocabulary_size: int, hidden_size: int) -> None:
        super().__init__()
        self.hidden_size = hidden_size
        self.vectors = nn.Embedding(vocabulary_size, hidden_size)

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        return F.layer_norm(self.vectors(ids), (self.hidden_size,))

    def get_config(self) -> dict[str, Any]:
        return {"model_type": TABLE, "n_tokens": self.vectors.num_embeddings, "width": self.hidden_size}


class BoundedLinear(nn.Linear):
    """A linear layer that clamps its input to ±BOUND, so that its int8 activation scale is a constant."""

    BOUND = 6.0

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.clamp(-self.BOUND, self.BOUND))


@dataclass(frozen=True)
class ConvSettings:
    character_width: int = 128
    bigram_width: int = 64
    n_bigrams: int = 65536
    layers: str = "1,2,1,a,4,1"
    """Comma-separated layers: a number is a convolution with that dilation, and `a` is self-attention."""
    dropout: float = 0.1
    bigram_dropout: float = 0.4


class ConvEncoder(Encoder):
    """Dilated convolutions over characters and hashed bigrams (after Strubell et al. 2017), with small attention heads.

    Opinions depend on local context and a lookup requires no arithmetic, so most parameters are in the two embeddings.
    """

    def __init__(self, vocabulary_size: int, settings: ConvSettings) -> None:
        super().__init__()
        self.settings = settings
        self.hidden_size = settings.character_width + settings.bigram_width
        self.characters = nn.Embedding(vocabulary_size, settings.character_width)
        self.bigrams = nn.Embedding(settings.n_bigrams, settings.bigram_width)
        nn.init.normal_(self.characters.weight, std=0.1)
        nn.init.normal_(self.bigrams.weight, std=0.01)
        self.layers = nn.ModuleList(
            _Attention(self.hidden_size) if layer == "a" else _Convolution(self.hidden_size, int(layer))
            for layer in settings.layers.split(",")
        )

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        bigram_ids = (ids * 40503 + F.pad((ids * mask)[:, 1:], (0, 1)) * 7919) % self.settings.n_bigrams
        bigram_embeddings = self.bigrams(bigram_ids)
        if self.training:
            keep_mask = torch.rand(*ids.shape, 1, device=ids.device) > self.settings.bigram_dropout
            bigram_embeddings = bigram_embeddings * keep_mask / (1 - self.settings.bigram_dropout)
        # The embeddings are stored small and scaled up here, which raises their effective learning rate.
        embeddings = torch.cat([self.characters(ids), bigram_embeddings], dim=-1) * 10
        hidden_states = F.dropout(embeddings, self.settings.dropout, self.training)
        float_mask = mask[..., None].to(hidden_states.dtype)
        for layer in self.layers:
            hidden_states = hidden_states + layer(F.layer_norm(hidden_states, (self.hidden_size,)), float_mask)
        return F.layer_norm(hidden_states, (self.hidden_size,))

    def get_config(self) -> dict[str, Any]:
        return {"model_type": CONV, "n_characters": self.characters.num_embeddings, **dataclasses.asdict(self.settings)}


class _Convolution(nn.Module):
    """A dilated convolution with kernel size 3, implemented as one matrix product so that it runs in int8."""

    def __init__(self, hidden_size: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.linear = BoundedLinear(3 * hidden_size, hidden_size)

    def forward(self, hidden_states: Tensor, float_mask: Tensor) -> Tensor:
        dilation = self.dilation
        padded = F.pad(hidden_states * float_mask, (0, 0, dilation, dilation))
        left_context, right_context = padded[:, : -2 * dilation], padded[:, 2 * dilation :]
        return F.relu(self.linear(torch.cat([left_context, hidden_states, right_context], dim=-1)))


class _Attention(nn.Module):
    """Multi-head self-attention with bounded linear layers."""

    HEAD_COUNT = 2
    HEAD_SIZE = 32

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.project = BoundedLinear(hidden_size, 3 * self.HEAD_COUNT * self.HEAD_SIZE)
        self.merge = BoundedLinear(self.HEAD_COUNT * self.HEAD_SIZE, hidden_size)

    def forward(self, hidden_states: Tensor, float_mask: Tensor) -> Tensor:
        projections = self.project(hidden_states).unflatten(-1, (3, self.HEAD_COUNT, -1))
        query, key, value = projections.permute(2, 0, 3, 1, 4).unbind()
        scores = (query * self.HEAD_SIZE**-0.5) @ key.transpose(-1, -2)
        scores = scores + ((float_mask - 1) * 1e4)[:, None, None, :, 0]
        output: Tensor = self.merge((scores.softmax(-1) @ value).transpose(1, 2).flatten(2))
        return output
