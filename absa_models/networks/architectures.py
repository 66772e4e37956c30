"""The registry of architectures, keyed by the value of `--arch`."""

from typing import Any

from absa_models.networks.base import Network
from absa_models.networks.encoders import (
    CONV,
    TABLE,
    ConvEncoder,
    ConvSettings,
    Encoder,
    PretrainedEncoder,
    TableEncoder,
)
from absa_models.networks.research.albert_bifasru import AlbertBifasru
from absa_models.networks.research.asf_gts import AsfGts
from absa_models.networks.research.baselines import BertSpc, Pooled
from absa_models.networks.research.chinesebert_bidaf import ChineseBertBidaf
from absa_models.networks.research.dfaoa_bert import DfaoaBert
from absa_models.networks.research.fusion import FUSION, FusionEncoder
from absa_models.networks.research.sentic_lstm import CONCEPTS, ConceptEncoder, SenticLstm
from absa_models.networks.span_pair import SpanPair
from absa_models.spec import ModelSpec
from absa_schemas.errors import AbsaError

ARCHITECTURES: dict[str, type[Network]] = {
    "span-pair": SpanPair,
    "asf-gts": AsfGts,
    "dfaoa-bert": DfaoaBert,
    "chinesebert-bidaf": ChineseBertBidaf,
    "sentic-lstm": SenticLstm,
    "bert-spc": BertSpc,
    "albert-bifasru": AlbertBifasru,
    "pooled": Pooled,
}


def get_architecture(name: str) -> type[Network]:
    if name not in ARCHITECTURES:
        raise AbsaError(f"there is no architecture {name!r}. Choose from: {', '.join(ARCHITECTURES)}.")
    return ARCHITECTURES[name]


def build_encoder(config: dict[str, Any]) -> Encoder:
    """Return a randomly initialized encoder for `config`, a result of `Encoder.get_config`."""
    options = dict(config)
    model_type = options.pop("model_type")
    if model_type == CONV:
        return ConvEncoder(options.pop("n_characters"), ConvSettings(**options))
    if model_type == TABLE:
        return TableEncoder(options["n_tokens"], options["width"])
    if model_type == CONCEPTS:
        return ConceptEncoder(build_encoder(options.pop("inner")), **options)
    if model_type == FUSION:
        return FusionEncoder(build_encoder(options["inner"]).model)
    from transformers import AutoConfig, AutoModel

    return PretrainedEncoder(AutoModel.from_config(AutoConfig.for_model(model_type, **options)))


def build_network(spec: ModelSpec, encoder: Encoder | None = None) -> Network:
    """Return the network of `spec`, randomly initialized except for `encoder` if it is passed."""
    architecture = get_architecture(spec.arch)
    encoder = encoder or build_encoder(spec.encoder)
    settings = architecture.Settings(**architecture.format_1_settings | spec.settings)
    if architecture is SpanPair:
        return SpanPair(encoder, settings, len(spec.categories), len(spec.topics))
    return architecture(encoder, settings, len(spec.categories))
