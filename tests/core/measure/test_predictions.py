"""KL divergence and likeliest tokens, held against scipy and against exact arithmetic."""

from decimal import Decimal, localcontext

import ml_dtypes
import numpy as np
import pytest
from scipy.special import rel_entr, softmax

from tensorloupe.engine.job import Job
from tensorloupe.measure.difference.predictions import predictions_of
from tensorloupe.tensor.arrays.memory import InMemory


def predicted(a, b):
    return predictions_of(InMemory(np.asarray(a)), InMemory(np.asarray(b)), Job())


@pytest.mark.parametrize("noise", [0.01, 1, 30])
def test_they_agree_with_float64(noise):
    random = np.random.default_rng(0)
    a = (1000 + 5 * random.normal(size=(6, 300))).astype(np.float32)
    b = (a - 1000 + noise * random.normal(size=a.shape)).astype(ml_dtypes.bfloat16)
    a[:, 7] = b[:, 7] = a[:, 8] = -np.inf
    p, q = (softmax(each.astype(float), axis=1) for each in (a, b))
    for found, own, other in zip(predicted(a, b), p, q, strict=True):
        assert found.divergence == pytest.approx(rel_entr(own, other).sum(), rel=1e-9)
        assert found.best == (own.argmax(), other.argmax())
        ids, in_a, in_b = map(list, zip(*found.candidates, strict=True))
        assert ids[:10] == np.argsort(-own, kind="stable")[:10].tolist()
        assert set(ids) == {*ids[:10], *np.argsort(-other, kind="stable")[:10]}
        assert np.allclose([in_a, in_b], [own[ids], other[ids]], rtol=1e-12)


def test_a_tiny_divergence_is_not_lost_in_rounding():
    a = np.linspace(0, 5, 20)
    b = a + 1e-9 * np.cos(np.arange(20))
    with localcontext(prec=60):
        p, q = ([Decimal(x).exp() for x in each] for each in (a, b))
        exact = sum(
            x / sum(p) * (x / sum(p) / (y / sum(q))).ln() for x, y in zip(p, q, strict=True)
        )
    assert predicted([a], [b])[0].divergence == pytest.approx(float(exact), rel=1e-4, abs=0)


def test_logits_that_are_no_distribution_have_no_figure():
    same, broken, ruled_out = predicted([[0.0, 1]] * 3, [[0, 1], [np.nan, 1], [-np.inf, 1]])
    assert same.divergence == 0
    assert np.isnan(broken.divergence)
    assert broken.best == (1, None)
    assert ruled_out.divergence == np.inf
