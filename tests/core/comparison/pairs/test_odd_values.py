"""Inference meets whatever tensors there are, and must get through all of them quietly."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorloupe

SHAPES = [(), (1,), (3,), (16,), (0, 4), (4, 4), (16, 8), (8, 16), (24, 8), (2, 8, 8), (1, 16, 1)]
NAMES = [f"h.{n}.{role}" for n in (0, 1) for role in ("weight", "bias", "running_var")] + [
    "emb",
    "",
]


@st.composite
def odd_tensors(draw):
    shape = draw(st.sampled_from(SHAPES))
    values = np.random.default_rng(draw(st.integers(0, 2))).uniform(-1, 1, shape)
    dtype = draw(st.sampled_from(["f8", "f8", "f4", "f2", "i8", "?", "c8", "U3"]))
    factor = draw(st.sampled_from([1, 1, 0, 2, 1.7e308, 1e-320, np.inf, np.nan]))
    with np.errstate(all="ignore"):
        values = draw(st.sampled_from([values, values.T, np.sign(values), values * 0 + 1])) * factor
        return np.asarray(values).astype(dtype)


models = st.dictionaries(st.sampled_from(NAMES), odd_tensors(), max_size=8)


@settings(max_examples=400)
@given(a=models, b=models)
def test_every_tensor_is_either_paired_or_listed(a, b):
    document = tensorloupe.compare(a, b).to_dict()
    for side, model in (("a", a), ("b", b)):
        paired, listed = {pair[side] for pair in document["pairs"]}, set(document[f"only_{side}"])
        assert paired | listed == set(model) and not paired & listed


@given(model=models)
def test_a_model_is_identical_to_itself(model):
    assert tensorloupe.compare(model, model).verdict == "identical"
