import gguf
import numpy as np
import pytest
from gguf import GGMLQuantizationType as Type

from tensorloupe.engine.chunks import BUFFER_BYTES
from tensorloupe.engine.runner import run_fold
from tensorloupe.formats.gguf.blocks import encoding_of
from tensorloupe.measure.difference.fold import DifferenceFold
from tensorloupe.measure.kernels.blocks import read_by_kernel
from tensorloupe.measure.kernels.ggml import DECODERS
from tensorloupe.measure.statistics.summary import summarize
from tensorloupe.storage.base import BytesStorage
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.arrays.strided import Strided, stored
from tests.oracle import assert_stats, numpy_stats


def random_blocks(name, count):
    """Every bit is random, so the scales include subnormals, Inf and NaN."""
    width = gguf.GGML_QUANT_SIZES[Type[name]][1]
    return np.random.default_rng(0).integers(256, size=(count, width), dtype=np.uint8)


def dequantized(name, blocks):
    with np.errstate(all="ignore"):
        return gguf.quants.dequantize(blocks, Type[name])


def tensor(name, blocks, *, big_endian=False):
    encoding = encoding_of(Type[name], big_endian=big_endian)
    shape = len(blocks), encoding.block_values
    return stored(BytesStorage("blocks", b"odd" + blocks.tobytes()), 3, encoding, shape)


def bits(values):
    """Which NaN an operation gives depends on the processor."""
    return np.where(np.isnan(values), np.float32("nan"), values).reshape(-1).view(np.uint32)


@pytest.mark.parametrize("name", DECODERS)
def test_a_kernel_decodes_to_the_same_bits_as_gguf(name, monkeypatch):
    blocks = random_blocks(name, 2**13)
    blocks[:3] = np.array([0, 255, 0x7C], np.uint8)[:, None]
    expected, array = dequantized(name, blocks), tensor(name, blocks)
    monkeypatch.delattr(gguf.quants, "dequantize")
    found = read_by_kernel(array, tuple(map(range, array.shape)), np.empty(0, np.uint8))
    assert np.array_equal(bits(found), bits(expected))


@pytest.mark.parametrize("name", ["Q8_0", "Q4_K", "Q6_K", "IQ4_NL"])
@pytest.mark.parametrize("finite", [True, False])
def test_statistics_over_several_chunks_agree_with_numpy(name, finite):
    blocks = random_blocks(name, BUFFER_BYTES // 3 // gguf.GGML_QUANT_SIZES[Type[name]][0])
    if finite:
        blocks = blocks[np.isfinite(dequantized(name, blocks)).all(axis=1)]
    values, summary = dequantized(name, blocks), summarize(tensor(name, blocks))
    assert_stats(summary.stats, numpy_stats(values))
    assert summary.max_at == np.where(np.isfinite(values), values, 0).argmax()


@pytest.mark.parametrize(
    ("shape", "strides", "offset"),
    [((BUFFER_BYTES // 4 + 9,), None, 7), ((30, 100), (9000, 1), 5), ((256, 700), (1, 256), 0)],
)
def test_a_view_that_cuts_through_blocks_equals_its_decoded_values(shape, strides, offset):
    blocks = random_blocks("Q4_K", 2100)
    values = dequantized("Q4_K", blocks).reshape(-1)[offset:]
    steps = [4 * stride for stride in strides or (1,)]
    expected = np.lib.stride_tricks.as_strided(values, shape, steps)
    view = Strided(tensor("Q4_K", blocks).store, shape, strides, offset)
    found = run_fold(DifferenceFold(view, InMemory(expected)))
    assert (found.size, found.changed.total) == (expected.size, 0)


def test_big_endian_blocks_are_not_decoded_as_native_ones():
    blocks = random_blocks("Q8_0", 50)
    values = dequantized("Q8_0", blocks)
    blocks[:, :2] = blocks[:, 1::-1].copy()
    assert_stats(summarize(tensor("Q8_0", blocks, big_endian=True)).stats, numpy_stats(values))
