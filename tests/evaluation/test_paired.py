import numpy as np
import pytest
from scipy.stats import bootstrap

from hybrid.evaluation.paired import shares


def test_a_lead_has_scipys_paired_interval():
    rng = np.random.default_rng(1)
    first = rng.random(300) < 0.5
    second = first | (rng.random(300) < 0.2)
    [share] = shares([{"right": float(each)} for each in second], [{"right": float(each)} for each in first])
    theirs = bootstrap((100.0 * second - 100.0 * first,), np.mean, method="percentile", rng=0).confidence_interval
    assert (share.percent, share.rows) == (pytest.approx(100 * second.mean()), 300)
    assert share.lead_interval == pytest.approx(tuple(theirs), abs=0.7)


def test_a_figure_counts_only_the_rows_that_have_it():
    offered, right = shares(
        [{"offered": 1.0, "right": 0.0}, {"offered": 0.0}, {"offered": 1.0, "right": 1.0}], [{}] * 3
    )
    assert (offered.rows, right.rows, right.percent, right.lead) == (3, 2, 50.0, None)
