import pytest
import torch

from hybrid.decoding.largest import RUN, argmax, topk


@pytest.mark.parametrize("size", [7, 40 * RUN, 40 * RUN + 9])
@pytest.mark.parametrize("k", [1, 8, 10])
def test_it_finds_what_pytorch_does(size, k):
    scores = torch.randn(5, size, generator=torch.Generator().manual_seed(size))
    scores[1, -4:] += 10  # after the last run
    scores[2, RUN : 2 * RUN] += 10  # all in one run
    scores[3, 3:] = -torch.inf  # fewer than k are allowed
    values, places = topk(scores, k)
    assert torch.equal(values, scores.topk(min(k, size)).values) and torch.equal(values, scores.gather(1, places))
    assert all(len(set(row)) == len(row) for row in places.tolist())
    assert torch.equal(argmax(scores), scores.argmax(1))
