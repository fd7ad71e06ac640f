"""The whole analysis of an embedding, against numpy's singular values of it in memory."""

from collections.abc import Iterator

import numpy as np
from safetensors.numpy import load_file

import tensorloupe
from benchmarks.models import GPT2
from benchmarks.table import Row, slower
from benchmarks.timing import best_times

_NAME = "wte.weight"


def rows() -> Iterator[Row]:
    values, found = load_file(GPT2.path())[_NAME], {}
    with tensorloupe.open(GPT2.path()) as model:
        ours, theirs = best_times(
            lambda: found.update(ours=model[_NAME].analyze().spectrum.singular_values),
            lambda: found.update(theirs=np.linalg.svd(values, compute_uv=False)),
            rounds=2,
        )
    np.testing.assert_allclose(found["ours"], found["theirs"], rtol=1e-6)
    yield slower("Analysis, GPT-2's embedding", ours, "numpy's singular values", theirs, at_most=1)
