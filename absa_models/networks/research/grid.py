"""The grid tagging scheme (Wu et al. 2020): a tag for each pair of words, and its decoding into terms and pairs.

The tags are NONE, ASPECT, OPINION, and then one pair tag or three, in the order of POLARITIES.
Only the upper triangle is meaningful. `word_mask`, (batch, n), is true on words and false on padding.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from absa_models.networks.research.layers import build_position_ids

NONE, ASPECT, OPINION, PAIR = range(4)


def build_upper_triangle_mask(word_mask: Tensor) -> Tensor:
    """Return a (batch, n, n) mask of the cells (i, j) where i <= j and both are words."""
    position_ids = build_position_ids(word_mask)
    return (position_ids[:, None] <= position_ids) & word_mask[:, :, None] & word_mask[:, None]


def mirror_grid(grid: Tensor) -> Tensor:
    """Return `grid`, (batch, n, n, tag_count), with its upper triangle copied to the lower triangle."""
    position_ids = build_position_ids(grid)
    return torch.where((position_ids[:, None] <= position_ids)[..., None], grid, grid.transpose(1, 2))


class GridTagger(nn.Module):
    """The cell classifier: `z = [h_i; h_j]`, `p = softmax(W_s z)`, and each hop sets `z = W_q [z; u_i; u_j; p]`.

    There is no non-linearity between `W_q` and `W_s`, so they are multiplied first. The logits are the
    same, and `z`, (batch, n, n, 2 × hidden_size), is never materialized. `p` and `u` are the paper's symbols.
    """

    def __init__(self, hidden_size: int, tag_count: int, hop_count: int) -> None:
        super().__init__()
        self.hop_count = hop_count
        self.classify = nn.Linear(2 * hidden_size, tag_count)
        # Nearly all cells are NONE.
        self.classify.bias.data[NONE] = 3.0
        # W_q's columns for z are the identity plus `carry`, scaled so that an optimizer step changes z only slightly.
        self.carry = nn.Parameter(torch.zeros(2 * hidden_size, 2 * hidden_size))
        self.evidence = nn.Linear(3 * tag_count, 2 * hidden_size)

    def forward(self, word_states: Tensor, word_mask: Tensor) -> Tensor:
        """Return the last hop's logits, (batch, n, n, tag_count), for `word_states`, (batch, n, hidden_size)."""
        # projections[k] maps the value of z from k hops earlier to logits.
        projections: list[Tensor] = [self.classify.weight]
        # (u, p) of each hop, the latest first.
        hop_inputs: list[tuple[Tensor, Tensor]] = []
        logits = self.classify.bias + _project_word_pairs(word_states, projections[0])
        for _ in range(self.hop_count):
            p = logits.float().softmax(-1)
            u = (mirror_grid(p) * word_mask[:, None, :, None]).amax(2)
            hop_inputs.insert(0, (u, p))
            projections.append(projections[-1] + projections[-1] @ self.carry * len(self.carry) ** -0.5)
            logits = self.classify.bias + _project_word_pairs(word_states, projections[-1])
            for projection, (u, p) in zip(projections, hop_inputs, strict=False):
                weight = projection @ self.evidence.weight
                tag_count = len(projection)
                cell_logits = F.linear(p, weight[:, 2 * tag_count :], projection @ self.evidence.bias)
                logits = logits + _project_word_pairs(u, weight[:, : 2 * tag_count]) + cell_logits
        return logits.float()


def _project_word_pairs(features: Tensor, weight: Tensor) -> Tensor:
    """Return `weight [features_i; features_j]` for each cell (i, j)."""
    feature_size = features.shape[-1]
    row_logits = F.linear(features, weight[:, :feature_size])[:, :, None]
    column_logits = F.linear(features, weight[:, feature_size:])[:, None]
    return row_logits + column_logits


class DecodedTerms(NamedTuple):
    """The terms and pairs of a grid. Each term is indexed by its first word."""

    membership: Tensor
    """(batch, n, n), 1.0 where term i contains word j."""
    last_index: Tensor
    """(batch, n), the last word of each term."""
    is_aspect: Tensor
    """(batch, n)."""
    votes: Tensor
    """(batch, pair_tag_count, n, n), the number of cells with each pair tag between terms i and j."""
    is_pair: Tensor
    """(batch, n, n), whether term i is an aspect and term j is its opinion."""


def decode_terms(logits: Tensor, word_mask: Tensor) -> DecodedTerms:
    """Decode each run of ASPECT or OPINION tags on the diagonal as a term.

    An aspect and an opinion form a pair if any cell between them has a pair tag.
    """
    tags = mirror_grid(logits).argmax(-1)
    position_ids = build_position_ids(word_mask)
    word_tags = tags[:, position_ids, position_ids] * word_mask
    in_term = (word_tags == ASPECT) | (word_tags == OPINION)
    is_term_start = in_term & (word_tags != F.pad(word_tags[:, :-1], (1, 0)))
    term_ids = is_term_start.long().cumsum(1)
    membership = is_term_start[:, :, None] & in_term[:, None] & (term_ids[:, :, None] == term_ids[:, None])
    pair_tags = torch.arange(PAIR, logits.shape[-1], device=tags.device)
    votes = aggregate_between_terms(membership.float(), (tags[:, None] == pair_tags[:, None, None]).float())
    is_aspect = is_term_start & (word_tags == ASPECT)
    is_opinion = is_term_start & (word_tags == OPINION)
    is_pair = is_aspect[:, :, None] & is_opinion[:, None] & (votes.sum(1) > 0)
    return DecodedTerms(membership.float(), position_ids + membership.sum(-1) - 1, is_aspect, votes, is_pair)


def aggregate_between_terms(membership: Tensor, values: Tensor) -> Tensor:
    """Sum `values`, (batch, k, n, n), over the cells between each two terms, weighted by `membership`."""
    return (membership[:, None] @ values @ membership.transpose(1, 2)[:, None]).float()


def build_gold_tags(
    word_mask: Tensor, window_indices: Tensor, aspect_spans: Tensor, opinion_spans: Tensor, pair_tags: Tensor
) -> Tensor:
    """Return the symmetric grid of gold tags, (batch, n, n), for m labelled opinions.

    aspect_spans, opinion_spans: (m, 2), the first and last word, or -1 for no span. window_indices, pair_tags: (m,).
    """
    position_ids = build_position_ids(word_mask)
    in_aspect = (aspect_spans[:, :1] <= position_ids) & (position_ids <= aspect_spans[:, 1:])
    in_opinion = (opinion_spans[:, :1] <= position_ids) & (position_ids <= opinion_spans[:, 1:])
    pair_cells = in_aspect[:, :, None] & in_opinion[:, None]
    tags = (pair_cells | pair_cells.transpose(1, 2)) * pair_tags[:, None, None]
    for tag, in_term in ((OPINION, in_opinion), (ASPECT, in_aspect)):
        tags = tags.masked_fill(in_term[:, :, None] & in_term[:, None], tag)
    grid = tags.new_zeros(len(word_mask), len(position_ids), len(position_ids))
    return grid.scatter_reduce(0, window_indices[:, None, None].expand_as(tags), tags, "amax")
