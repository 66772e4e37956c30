"""The student's dataset: augmented windows, with the teacher's hidden states as additional targets."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from absa_models.arrays import Array, concatenate_ranges, encode_code_points
from absa_models.networks.base import Network
from absa_models.spec import ModelSpec
from absa_models.text.tokenization import Tokenizer
from absa_models.training.datasets import ExtractionDataset
from absa_models.training.teacher import TeacherOutputs, capture_hidden_states
from absa_schemas.labels import LabelledExample

_SEPARATOR_DROP_RATE = 0.15
"""The fraction of windows whose punctuation is removed, because many reviews have none."""
_TOKEN_REPLACEMENT_RATE = 0.06
"""The fraction of tokens outside opinion spans that are replaced with random tokens."""
_HIDDEN_STATE_LOSS_WEIGHT = 0.2


class DistillationDataset(ExtractionDataset):
    """An `ExtractionDataset` with data augmentation and a hidden-state loss.

    `rows` must start with the texts of `teacher_outputs`. `projection` maps the student's hidden states to
    `teacher_outputs.hidden_states`, and is trained with the student.
    """

    def __init__(
        self,
        rows: Sequence[LabelledExample],
        tokenizer: Tokenizer,
        spec: ModelSpec,
        teacher_outputs: TeacherOutputs,
        projection: nn.Module,
    ) -> None:
        super().__init__(rows, tokenizer, spec)
        texts = [row.text for row in rows]
        token_starts = self._tokens.starts + self._tokens.compute_character_offsets(texts)
        # The tokenizers may differ, so each student token is aligned with the teacher's first token of the same word.
        self._teacher_token_indices = teacher_outputs.token_end_offsets.searchsorted(token_starts, "right")
        self._teacher_hidden_states = teacher_outputs.hidden_states
        self._projection = projection

        in_aspect = self._build_span_mask(self._positions[:, 0], self._positions[:, 1])
        self._in_opinion = self._build_span_mask(self._positions[:, 2], self._positions[:, 3])
        code_points, _ = encode_code_points(texts)
        unique_code_points, inverse = np.unique(code_points.take(token_starts, mode="clip"), return_inverse=True)
        self._is_separator = np.array([not chr(code_point).isalnum() for code_point in unique_code_points])[inverse]
        # A single token between two aspects is a conjunction. Without it they are adjacent but still separate spans.
        self._is_separator |= np.roll(in_aspect, 1) & np.roll(in_aspect, -1)
        self._is_separator &= ~(in_aspect | self._in_opinion)
        self._is_separator[self._windows.start] = False

    def _build_span_mask(self, first: Array, last: Array) -> Array:
        """Return a mask over all tokens that is true inside the spans. `first` and `last` have one entry per target."""
        # Positions in a window start at 1, and 0 means no span.
        base_indices = np.repeat(self._windows.start, np.diff(self._target_offsets)) - 1
        mask = np.zeros(len(self._tokens.starts), dtype=bool)
        mask[concatenate_ranges(base_indices + first, (last - first + 1) * (first > 0))] = True
        return mask

    def compute_loss(self, network: Network, batch_indices: Array, device: str) -> Tensor:
        token_indices, ids, keep_mask = self.augment_windows(batch_indices, np.random.default_rng(torch.initial_seed()))
        batch = self._collate_windows(batch_indices, ids, keep_mask, device)
        with capture_hidden_states(network.encoder) as encoder_outputs:
            loss = network.compute_loss(batch)
        teacher_indices = self._teacher_token_indices[token_indices[keep_mask]]
        has_target = teacher_indices < len(self._teacher_hidden_states)
        targets = torch.as_tensor(self._teacher_hidden_states[teacher_indices[has_target]], device=device).float()
        hidden_states = encoder_outputs[0][:, 1:-1][batch.mask[:, 2:]]
        predictions = self._projection(hidden_states[torch.as_tensor(has_target, device=device)])
        squared_errors: Tensor = (predictions.float() - targets).square().mean(-1)
        return loss + _HIDDEN_STATE_LOSS_WEIGHT * squared_errors.sum() / len(teacher_indices)

    def augment_windows(self, batch_indices: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Return, for each token of the windows, its flat index, its id after replacement, and whether it is kept."""
        lengths = self.lengths[batch_indices]
        token_indices = concatenate_ranges(self._windows.start[batch_indices], lengths)
        drops_separators = np.repeat(rng.random(len(batch_indices)) < _SEPARATOR_DROP_RATE, lengths)
        is_replaced = ~self._in_opinion[token_indices] & (rng.random(len(token_indices)) < _TOKEN_REPLACEMENT_RATE)
        ids = np.where(is_replaced, rng.choice(self._tokens.ids, len(token_indices)), self._tokens.ids[token_indices])
        return token_indices, ids, ~(drops_separators & self._is_separator[token_indices])
