"""A baseline for each polarity role, for comparison with the papers' architectures."""

from dataclasses import dataclass

from torch import Tensor, nn

from absa_models.networks.base import Classifier, ClassifierOutputs, validate_settings
from absa_models.networks.encoders import Encoder, TableEncoder
from absa_models.networks.research.layers import compute_masked_mean, concatenate_sequences
from absa_models.spec import Role
from absa_schemas.errors import AbsaError


@dataclass(frozen=True)
class BaselineSettings:
    head_dropout: float = 0.1

    def __post_init__(self) -> None:
        validate_settings(self)


class _Baseline(Classifier):
    Settings = BaselineSettings

    def __init__(self, encoder: Encoder, settings: BaselineSettings, category_count: int) -> None:
        super().__init__(encoder, settings, category_count)
        self.classify = nn.Sequential(nn.Dropout(settings.head_dropout), nn.Linear(encoder.hidden_size, 3))


class BertSpc(_Baseline):
    """A classifier on the first hidden state of `[CLS] context [SEP] aspect [SEP]` (Song et al. 2019)."""

    role = Role.ASPECT

    def __init__(self, encoder: Encoder, settings: BaselineSettings, category_count: int) -> None:
        if isinstance(encoder, TableEncoder):
            raise AbsaError("bert-spc requires a contextual encoder. Remove the table: prefix from --encoder.")
        super().__init__(encoder, settings, category_count)

    def forward(
        self, ids: Tensor, mask: Tensor, aspect_ids: Tensor, aspect_mask: Tensor, position: Tensor
    ) -> ClassifierOutputs:
        hidden_states = self.encoder.encode_pair(*concatenate_sequences(ids, mask, aspect_ids, aspect_mask))
        return ClassifierOutputs(logits=self.classify(hidden_states[:, 0]))


class Pooled(_Baseline):
    """A classifier on the mean of a window's hidden states."""

    role = Role.REVIEW

    def forward(self, ids: Tensor, mask: Tensor) -> ClassifierOutputs:
        return ClassifierOutputs(logits=self.classify(compute_masked_mean(self.encoder(ids, mask), mask)))
