"""A Sentic LSTM (Ma et al. 2018) under global and location attention (任晓奎 et al., 嵌入常识的混合注意力LSTM)."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from absa_models.networks.base import Classifier, ClassifierOutputs, validate_settings
from absa_models.networks.encoders import Encoder
from absa_models.networks.research.layers import (
    build_position_ids,
    compute_masked_mean,
    compute_masked_softmax,
    compute_weighted_sum,
    reverse_backward_direction,
    to_time_major,
)
from absa_models.spec import Role
from absa_models.text.token_features import CONTINUATION_FLAG, FEATURE_MULTIPLIER

CONCEPTS = "concepts"


@dataclass(frozen=True)
class SenticSettings:
    concepts: str = ""
    """The path of the concept table. If empty, the cell is a plain LSTM cell."""
    n_related: int = 2
    """The maximum number of related concepts averaged into a word's concept vector."""
    global_attention: bool = True
    location_attention: bool = True
    hidden_width: int = 128
    head_dropout: float = 0.3

    def __post_init__(self) -> None:
        validate_settings(self, n_related=range(100))


class ConceptEncoder(Encoder):
    """A wrapper around the `inner` encoder, with a vector for each concept id that a `ConceptTokenizer` emits."""

    table: Tensor

    # `n_concepts` and `concept_width` are keys of the stored encoder config.
    def __init__(self, inner: Encoder, n_concepts: int, concept_width: int) -> None:
        super().__init__()
        self.inner = inner
        self.hidden_size = inner.hidden_size
        self.register_buffer("table", torch.zeros(1 + n_concepts, concept_width))

    def forward(self, ids: Tensor, mask: Tensor) -> Tensor:
        hidden_states: Tensor = self.inner(ids % CONTINUATION_FLAG, mask)
        return hidden_states

    def embed_concepts(self, ids: Tensor) -> Tensor:
        """Return the concept vectors, (batch, n, concept_width), with zeros for a token that has no concept."""
        return self.table[ids // FEATURE_MULTIPLIER]

    def get_config(self) -> dict[str, Any]:
        sizes = {"n_concepts": len(self.table) - 1, "concept_width": self.table.shape[1]}
        return {"model_type": CONCEPTS, "inner": self.inner.get_config(), **sizes}


class SenticLayer(nn.Module):
    """A bidirectional concept-gated LSTM layer: `h = o tanh(C) + g tanh(W μ)`.

    The concept vector `μ` is an input to the gates `f`, `I`, `o` and `g`, but not to the candidate.
    """

    def __init__(self, input_size: int, concept_size: int, hidden_size: int) -> None:
        super().__init__()
        # For each direction: four gates, then the candidate or, from the concepts, `W μ`.
        self.from_words = nn.Linear(input_size, 2 * 5 * hidden_size)
        self.from_concepts = nn.Linear(concept_size, 2 * 5 * hidden_size, bias=False)
        self.from_state = nn.Parameter((2 * torch.rand(2, hidden_size, 5 * hidden_size) - 1) * hidden_size**-0.5)

    def forward(self, word_states: Tensor, concept_vectors: Tensor, mask: Tensor) -> Tensor:
        """Return the hidden states of both directions, (batch, n, 2 × hidden_size)."""
        hidden_size = self.from_state.shape[1]
        word_inputs = self.from_words(word_states).float().unflatten(-1, (2, -1))
        concept_inputs = self.from_concepts(concept_vectors).float().unflatten(-1, (2, -1))
        hidden_state = cell = word_inputs.new_zeros(len(word_states), 2, hidden_size)
        hidden_states = []
        for step_inputs, step_mask in to_time_major(torch.cat([word_inputs, concept_inputs], dim=-1), mask):
            word_input, concept_input = step_inputs.chunk(2, dim=-1)
            recurrent_input = torch.einsum("bdh,dhk->bdk", hidden_state, self.from_state)
            gate_logits, candidate = (word_input + recurrent_input).split(4 * hidden_size, dim=-1)
            concept_gate_logits, concept_candidate = concept_input.split(4 * hidden_size, dim=-1)
            gates = (gate_logits + concept_gate_logits).sigmoid()
            forget_gate, input_gate, output_gate, concept_gate = gates.chunk(4, dim=-1)
            cell = (forget_gate * cell + input_gate * candidate.tanh()) * step_mask
            hidden_state = (output_gate * cell.tanh() + concept_gate * concept_candidate.tanh()) * step_mask
            hidden_states.append(hidden_state)
        return reverse_backward_direction(torch.stack(hidden_states, dim=1)).flatten(2)


def compute_location_weights(mask: Tensor, position: Tensor, hidden_size: int) -> Tensor:
    """Return `v_i[k] = (1 - l_i/n) - (k/d)(1 - 2 l_i/n)`, (batch, n, hidden_size).

    `l_i` is the distance from token i to the aspect, or 0 for an aspect with no `position`. `d` is `hidden_size`.
    """
    position_ids = build_position_ids(mask)
    first_index, last_index = position[:, :1], position[:, 1:]
    distances = torch.maximum(first_index - position_ids, position_ids - last_index).clamp(min=0) * (first_index > 0)
    distance_ratios = (distances / mask.sum(1, keepdim=True))[..., None]
    component_ratios = torch.arange(1, hidden_size + 1, device=mask.device) / hidden_size
    return 1 - distance_ratios - component_ratios * (1 - 2 * distance_ratios)


class MemoryHop(nn.Module):
    """The sum of the memory, weighted by the softmax of `tanh(W [m_i; v] + b)`, plus a linear map of the query `v`."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.score = nn.Linear(2 * hidden_size, 1)
        self.carry = nn.Linear(hidden_size, hidden_size)

    def forward(self, memory: Tensor, mask: Tensor, query: Tensor) -> Tensor:
        scores = self.score(torch.cat([memory, query[:, None].expand_as(memory)], dim=-1))[..., 0].tanh()
        output: Tensor = compute_weighted_sum(compute_masked_softmax(scores, mask), memory) + self.carry(query)
        return output


class SenticLstm(Classifier):
    Settings = SenticSettings
    role = Role.ASPECT
    exportable = False
    head_learning_rate = 2e-3

    def __init__(self, encoder: Encoder, settings: SenticSettings, category_count: int) -> None:
        super().__init__(encoder, settings, category_count)
        hidden_size = 2 * settings.hidden_width
        concept_size = encoder.table.shape[1] if isinstance(encoder, ConceptEncoder) else 1
        self.lstm = SenticLayer(encoder.hidden_size, concept_size, settings.hidden_width)
        self.aspect = nn.Linear(encoder.hidden_size, hidden_size)
        self.global_hop = MemoryHop(hidden_size) if settings.global_attention else None
        self.location_hop = MemoryHop(hidden_size) if settings.location_attention else None
        self.dropout = nn.Dropout(settings.head_dropout)
        self.classify = nn.Linear(hidden_size, 3)

    def forward(
        self, ids: Tensor, mask: Tensor, aspect_ids: Tensor, aspect_mask: Tensor, position: Tensor
    ) -> ClassifierOutputs:
        word_states = self.dropout(self.encoder(ids, mask))
        if isinstance(self.encoder, ConceptEncoder):
            concept_vectors = self.encoder.embed_concepts(ids)
        else:
            concept_vectors = word_states[..., :1] * 0
        memory = self.lstm(word_states, concept_vectors, mask)
        if self.global_hop is None and self.location_hop is None:
            return ClassifierOutputs(logits=self.classify(self.dropout(compute_masked_mean(memory, mask))))
        query = self.aspect(compute_masked_mean(self.encoder(aspect_ids, aspect_mask), aspect_mask))
        if self.global_hop is not None:
            query = self.global_hop(memory, mask, query)
        if self.location_hop is not None:
            query = self.location_hop(memory * compute_location_weights(mask, position, memory.shape[-1]), mask, query)
        return ClassifierOutputs(logits=self.classify(self.dropout(query)))
