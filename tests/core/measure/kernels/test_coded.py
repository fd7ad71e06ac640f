"""The kernels that decode quantized weights give what numpy gives, to the bit."""

import ml_dtypes
import numpy as np
import pytest

import tensorloupe
from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.quantization.arrays import ByIndex, spread
from tensorloupe.anatomy.quantization.coded import Coded
from tensorloupe.anatomy.quantization.packed import Unpacked
from tensorloupe.anatomy.weight import Allowance
from tensorloupe.api.sources import opened
from tensorloupe.engine.runner import run_fold
from tensorloupe.measure.difference.excess import ExcessFold
from tensorloupe.measure.difference.fold import DifferenceFold
from tensorloupe.measure.difference.with_excess import WithExcess
from tensorloupe.measure.kernels import bands
from tensorloupe.measure.kernels.coded import compiled
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.regions import whole
from tests.quantizers import SCHEMES, packed

RANDOM = np.random.default_rng(0)
WEIGHT = RANDOM.normal(0, 0.02, (320, 256)).astype(np.float32)
QUANTIZED = [name for name in SCHEMES if "float" not in name]


@pytest.fixture(autouse=True)
def _narrow_bands(monkeypatch):
    monkeypatch.setattr(bands, "_SCALES_IN_BAND", 256)
    monkeypatch.setattr(bands, "_CROSSED_BYTES_IN_BAND", 16384)


def assert_same_bits(array):
    *outer, rows, columns = whole(array.shape)
    fast = compiled(array)
    for part in [(rows, columns), (rows[37:301], columns), (rows[5:70], columns[128:])]:
        for region in (*outer, *part), (*outer, part[0][::3], part[1][3:]):
            assert fast.values(region).tobytes() == array.values(region).tobytes()


@pytest.mark.parametrize("scheme", QUANTIZED)
def test_a_scheme_s_values_and_steps_are_those_of_numpy(tmp_path, scheme):
    with opened(SCHEMES[scheme](tmp_path / "m", {"fc.weight": WEIGHT})) as snapshot:
        (weight,) = Model(snapshot).quantized.values()
        assert scheme.isupper() or compiled(weight.array) is not weight.array
        assert_same_bits(weight.array)
        assert_same_bits(weight.allowance.steps)


@pytest.mark.parametrize("block", [(1, 1, 96), (1, 48, 96), (2, 320, 1), (1, 1, 12), None])
@pytest.mark.parametrize("rounded_to", [None, np.dtype(ml_dtypes.bfloat16)])
def test_stacked_matrices_with_ragged_blocks_or_shuffled_groups(block, rounded_to):
    shape = (2, 320, 256)
    counts = [-(-n // size) for n, size in zip(shape, block or (1, 1, 64), strict=True)]
    groups = InMemory(RANDOM.permutation(256) // 64)

    def factors():
        values = InMemory(RANDOM.normal(size=counts).astype(np.float16))
        return spread(values, shape, block) if block else ByIndex(values, groups, "g_idx")

    nibbles = Unpacked(InMemory(packed(RANDOM.integers(16, size=shape), 4)), 2, 4, 256)
    for codes in (nibbles, InMemory(RANDOM.integers(-128, 128, shape, np.int8))):
        assert_same_bits(Coded(codes, factors(), factors(), factors(), rounded_to=rounded_to))


@pytest.mark.parametrize("scheme", QUANTIZED)
@pytest.mark.parametrize(("size", "coded"), [(1, 0), (1, 1), (1e-20, 1)])
def test_one_pass_gives_the_figures_of_float64(tmp_path, scheme, size, coded):
    source = WEIGHT * np.float32(size)
    if size < 1 and (scheme.isupper() or scheme == "nvfp4"):
        pytest.skip("Its scales cannot be so small.")
    with opened(SCHEMES[scheme](tmp_path / "m", {"fc.weight": source})) as snapshot:
        (weight,) = Model(snapshot).quantized.values()
        sides, allowance = (InMemory(source), weight.array)[:: 1 if coded else -1], weight.allowance
        both = WithExcess(DifferenceFold(*sides), ExcessFold(*sides, [allowance]), coded)
        difference, excess = run_fold(both)
        errors = np.abs(weight.array.values().astype(np.float64) - source)
        steps = allowance.steps.values().astype(np.float64)
    assert (difference.max_abs, difference.max_at) == (errors.max(), errors.argmax())
    assert difference.changed == (np.count_nonzero(errors), np.flatnonzero(errors)[0])
    own = difference.norm_a if coded else difference.norm_b
    assert own == pytest.approx(np.linalg.norm(source.astype(np.float64)), rel=1e-9, abs=0)
    assert difference.l2_distance == pytest.approx(np.linalg.norm(errors), rel=1e-9, abs=0)
    assert excess.worst == pytest.approx((errors / steps).max() / allowance.worst, rel=1e-6)
    assert excess.steps == pytest.approx([np.linalg.norm(steps)], rel=1e-5, abs=0)


@pytest.mark.parametrize("scheme", ["gptq4", "awq", "nf4", "Q4_0", "fp8 by row"])
def test_one_wrong_value_is_not_lost_among_many(tmp_path, scheme):
    path, moved = SCHEMES[scheme](tmp_path / "m", {"fc.weight": WEIGHT}), WEIGHT.copy()
    moved[200, 77] += 1
    assert tensorloupe.compare({"fc.weight": WEIGHT}, path).verdict == "equivalent"
    assert tensorloupe.compare({"fc.weight": moved}, path).verdict == "different"


@pytest.mark.parametrize("count", [1, 2, 3])
@pytest.mark.parametrize("size", [1, 1e-20])
@pytest.mark.parametrize("finite", [True, False])
def test_several_allowances_add_up_as_in_float64(count, size, finite):
    a, b, *steps = (RANDOM.normal(size=(2 + count, 37, 301)) * size).astype(np.float32)
    if not finite:
        b[3, 5] = np.inf
    shares = [0.5, 2, 0.75][:count]
    allowances = [Allowance(InMemory(s), n) for s, n in zip(steps, shares, strict=True)]
    excess = run_fold(ExcessFold(InMemory(a), InMemory(b), allowances, finite=finite))
    kept = np.isfinite(b)
    wide = np.abs(np.array(steps, np.float64))[:, kept]
    errors = np.abs(b.astype(np.float64) - a)[kept]
    assert excess.worst == pytest.approx((errors / np.dot(shares, wide)).max(), rel=1e-6)
    assert excess.steps == pytest.approx(np.linalg.norm(wide, axis=1), rel=1e-5, abs=0)
