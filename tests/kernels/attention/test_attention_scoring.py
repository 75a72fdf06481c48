"""The bias is T5's, and dropout is a fair draw."""

import pytest
import torch

from hybrid_kernels import RelativeBias, attention
from hybrid_kernels.attention.dropout import draw_factors, kept


@pytest.mark.parametrize("bidirectional", [True, False])
@pytest.mark.parametrize(("buckets", "max_distance"), [(32, 128), (64, 256), (9, 20), (32, 17)])
def test_buckets_are_those_of_transformers(bidirectional, buckets, max_distance):
    from transformers.models.t5.modeling_t5 import T5Attention

    bias = RelativeBias(torch.arange(buckets).float()[:, None], bidirectional, max_distance, query_offset=300)
    distances = torch.arange(600) - torch.arange(300, 303)[:, None]
    expected = T5Attention._relative_position_bucket(distances, bidirectional, buckets, max_distance)
    assert torch.equal(bias.dense(3, 600)[0, 0].long(), expected)


@pytest.mark.parametrize("dropout", [0.1, 0.5])
def test_dropout_keeps_its_share_and_shows_no_pattern(dropout):
    torch.manual_seed(0)
    x = torch.empty(1, 2, 512, 1)
    keep = kept(*draw_factors(x, x).chunk(2, 2), dropout)[0]
    z = (keep - (1 - dropout)) / (dropout * (1 - dropout)) ** 0.5  # mean 0 and variance 1, if the draw is fair

    assert z.mean().abs() < 4 / z.numel() ** 0.5
    assert (z[0] * z[1]).mean().abs() < 4 / 512
    for axis in (1, 2):
        assert 0.85 < (z.sum(axis) / 512**0.5).var() < 1.15
    # A pattern over rows, columns or rectangles would raise the top singular value above a random matrix's 2√n.
    assert torch.linalg.matrix_norm(z, 2).max() < 2.1 * 512**0.5


@pytest.mark.parametrize("backend", ["triton", "sdpa"])
def test_dropout_repeats_under_a_seed_and_not_otherwise(backend, make_qkv):
    q, k, v = make_qkv(20)
    torch.manual_seed(3)
    first, second = (attention(q, k, v, dropout=0.5, backend=backend) for _ in range(2))
    torch.manual_seed(3)
    assert torch.equal(attention(q, k, v, dropout=0.5, backend=backend), first)
    assert not torch.equal(second, first)
