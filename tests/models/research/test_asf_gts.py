"""The grid's tags, their decoding, and the masks that are built from them."""

import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from absa_models.backends.torch_backend import TorchBackend
from absa_models.inference.extractor import Extractor
from absa_models.networks.research.asf_gts import AsfGts, compute_context_mask, compute_span_mask
from absa_models.networks.research.grid import ASPECT, NONE, OPINION, PAIR, build_gold_tags, decode_terms
from absa_models.networks.weights import load_network
from absa_models.spec import ModelSpec
from absa_models.text.token_features import load_tokenizer
from absa_models.training.calibration import calibrate_on_dev
from absa_models.training.datasets import ExtractionDataset
from absa_models.training.initialization import initialize_model
from absa_schemas.errors import AbsaError
from absa_schemas.labels import parse_example
from recipes.oracle import compute_oracle_metrics


def find_tag_runs(tags, word_count, term_tag):
    """Return the word indices of each run of `term_tag` on the diagonal of `tags`."""
    groups = itertools.groupby(range(word_count), key=lambda index: tags[index][index])
    return [list(word_indices) for tag, word_indices in groups if tag == term_tag]


@pytest.mark.parametrize("seed", range(10))
def test_decoded_terms_and_masks_match_reference_on_random_grids(seed):
    torch.manual_seed(seed)
    word_count = 12
    logits = torch.randn(1, 14, 14, 6)
    logits[..., NONE] += 1.5
    logits[0, range(14), range(14), 1:3] += 1.5
    tags = logits[0].argmax(-1).tolist()
    terms = decode_terms(logits, torch.arange(14)[None] < word_count)
    aspects = find_tag_runs(tags, word_count, ASPECT)
    expected_pairs = set()
    span_indices = set()
    for aspect, opinion in itertools.product(aspects, find_tag_runs(tags, word_count, OPINION)):
        cells = [tags[min(i, j)][max(i, j)] for i in aspect for j in opinion]
        assert terms.votes[0, :, aspect[0], opinion[0]].tolist() == [cells.count(tag) for tag in (3, 4, 5)]
        if max(cells) >= PAIR:
            expected_pairs.add((aspect[0], aspect[-1], opinion[0], opinion[-1]))
            span_indices |= set(range(min(aspect + opinion), max(aspect + opinion) + 1))
    last_indices = terms.last_index[0].tolist()
    pairs = {(i, last_indices[i], j, last_indices[j]) for i, j in terms.is_pair[0].nonzero().tolist()}
    assert pairs == expected_pairs
    assert compute_span_mask(terms)[0].tolist() == [index in span_indices for index in range(14)]
    expected_context_mask = [
        any(abs(index - aspect[len(aspect) // 2]) - len(aspect) // 2 <= 1 for aspect in aspects) for index in range(14)
    ]
    assert compute_context_mask(terms, 1)[0].tolist() == expected_context_mask


def test_gold_tags_encode_reversed_pairs_and_unpaired_opinions():
    aspect, opinion = torch.tensor([[2, 3], [-1, -1]]), torch.tensor([[0, 0], [4, 4]])
    tags = build_gold_tags(
        torch.ones(2, 5, dtype=torch.bool), torch.tensor([1, 1]), aspect, opinion, torch.tensor([5, 3])
    )
    assert not tags[0].any()
    assert tags[1].triu().tolist() == [[2, 0, 5, 5, 0], [0] * 5, [0, 0, 1, 1, 0], [0, 0, 0, 1, 0], [0, 0, 0, 0, 2]]


@pytest.fixture
def build_stub_extractor(build_config, monkeypatch):
    """A function that returns an extractor whose tagger always outputs `cells`, its network and the tagger's inputs."""

    def build_extractor(example, cells, settings):
        spec, tokenizer, network = initialize_model(build_config("asf-gts", settings), [example])
        tagger_inputs = []

        def tag_grid(word_states, word_mask):
            tagger_inputs.append(word_states)
            grid = torch.zeros(*word_mask.shape, word_mask.shape[1], dtype=torch.long)
            for (i, j), tag in cells.items():
                grid[:, i, j] = tag
            return 9.0 * F.one_hot(grid, network.tag_count)

        monkeypatch.setattr(network.tagger, "forward", tag_grid)
        return Extractor(spec, tokenizer, TorchBackend(network.eval(), "cpu")), network, tagger_inputs

    return build_extractor


EXAMPLE = parse_example(
    {"text": "。wifi很好差。", "opinions": [{"aspect": [1, 5], "opinion": [5, 8], "polarity": "positive"}]}
)
TERM_TAGS = {(1, 1): ASPECT, (2, 2): OPINION, (3, 3): OPINION, (4, 4): OPINION}


def test_extractor_tags_whole_words_and_selects_polarity_by_majority(build_stub_extractor):
    extractor, _, tagger_inputs = build_stub_extractor(
        EXAMPLE, TERM_TAGS | {(1, 2): 3, (1, 3): 5, (1, 4): 5}, {"mask_floor": "0.25"}
    )
    opinions, _ = extractor.extract_opinions([EXAMPLE.text])
    assert (opinions.aspect.tolist(), opinions.opinion.tolist(), opinions.polarity.argmax(1)) == (
        [[1, 5]],
        [[5, 8]],
        [2],
    )
    unmasked_states, masked_states = (word_states[0, :6] for word_states in tagger_inputs)
    torch.testing.assert_close(masked_states, unmasked_states * torch.tensor([0.25, 1, 1, 1, 1, 0.25])[:, None])


def test_cdm_mask_keeps_aspect_context_and_plain_gts_runs_one_pass(build_stub_extractor):
    extractor, _, tagger_inputs = build_stub_extractor(
        EXAMPLE, TERM_TAGS, {"mask": "cdm", "cdm_threshold": "1", "mask_floor": "0"}
    )
    extractor.extract_opinions([EXAMPLE.text])
    assert tagger_inputs[1][0, :6].any(-1).tolist() == [True, True, True, False, False, False]
    extractor, _, tagger_inputs = build_stub_extractor(EXAMPLE, TERM_TAGS, {"mask": "none"})
    extractor.extract_opinions([EXAMPLE.text])
    assert len(tagger_inputs) == 1


def test_pair_model_predicts_neutral_and_calibrates_on_pairs(build_stub_extractor):
    extractor, _, _ = build_stub_extractor(
        EXAMPLE, TERM_TAGS | {(1, 2): PAIR, (1, 3): PAIR, (1, 4): PAIR}, {"labels": "pairs"}
    )
    assert extractor.extract_opinions([EXAMPLE.text])[0].polarity.argmax(1) == [1]
    assert calibrate_on_dev(extractor, [EXAMPLE])[0] == 1


def test_forward_with_gold_mask_keeps_only_gold_spans(build_stub_extractor):
    extractor, network, tagger_inputs = build_stub_extractor(EXAMPLE, {}, {"mask_floor": "0"})
    network.forward_with_gold_mask(
        ExtractionDataset([EXAMPLE], extractor.tokenizer, extractor.spec).build_batch(np.array([0]), "cpu")
    )
    assert tagger_inputs[1][0, :6].any(-1).tolist() == [False, True, True, True, True, False]


def test_only_forward_with_gold_mask_depends_on_labels(get_trained_model, data_directory, records, monkeypatch):
    model_directory = get_trained_model("asf-gts")
    labels_path = data_directory / "labels.jsonl"
    network = load_network(model_directory)
    spec = ModelSpec.read(model_directory)
    tokenizer = load_tokenizer(model_directory)
    labelled_record = {**records[-1], "opinions": records[-1]["opinions"][:1]}
    labelled_batch, unlabelled_batch = (
        ExtractionDataset([parse_example(record)], tokenizer, spec).build_batch(np.array([0]), "cpu")
        for record in (labelled_record, {"text": labelled_record["text"]})
    )
    torch.testing.assert_close(
        network(labelled_batch.ids, labelled_batch.mask),
        network(unlabelled_batch.ids, unlabelled_batch.mask),
        atol=0,
        rtol=0,
    )
    assert not torch.equal(
        network.forward_with_gold_mask(labelled_batch)["score"],
        network.forward_with_gold_mask(unlabelled_batch)["score"],
    )
    assert compute_oracle_metrics(model_directory, labels_path, "cpu")["f1"] == 1

    monkeypatch.delattr(AsfGts, "_build_gold_grid")
    extractor = Extractor(spec, tokenizer, TorchBackend(network, "cpu"))
    assert calibrate_on_dev(extractor, [parse_example(record) for record in records])[0] == 1


def test_initialize_model_rejects_data_without_pairs(build_config):
    example = parse_example({"text": "屏幕很好", "opinions": [{"aspect": [0, 2], "polarity": "positive"}]})
    with pytest.raises(AbsaError, match="span-pair"):
        initialize_model(build_config("asf-gts"), [example])
