import numpy as np
import pytest
import torch

from tensorloupe import Error, Tensor
from tests.arrays import on_disk, tensor_of
from tests.oracle import FLOAT8, INTEGERS, weights, wide

SHARED = ["bool", *INTEGERS, "float16", "bfloat16", "float32", "float64", "complex64"]
SHARED += [name for name in FLOAT8 if hasattr(torch, name)]


class Producer:
    """Offers DLPack and nothing else."""

    def __init__(self, values):
        self.__dlpack__ = values.__dlpack__
        self.__dlpack_device__ = values.__dlpack_device__


@pytest.mark.parametrize("name", SHARED)
def test_torch_tensors_come_in_and_go_out_without_a_copy(name):
    original = torch.tensor([[1, 2, 4], [8, 16, 32]]).to(getattr(torch, name)).T[1:]
    expected = original.to(torch.complex128).flatten().tolist()
    for tensor in Tensor.from_array(original), Tensor.from_array(Producer(original)):
        assert (tensor.dtype, tensor.shape, tensor.strides) == (name, (2, 2), (1, 3))
        assert wide(tensor.numpy()).tolist() == expected
        back = torch.from_dlpack(tensor)
        assert (back.dtype, back.data_ptr()) == (original.dtype, original.data_ptr())
        assert back.stride() == original.stride()


def test_any_layout_goes_out_by_dlpack(tmp_path):
    values = weights((3, 4))
    record = np.zeros((3, 4), [("tag", "i1"), ("value", "f4")])
    record["value"] = values
    for tensor in (
        Tensor(values[::-1].copy())[::-1],
        Tensor(values.astype(">f4")),
        Tensor(record["value"]),
        Tensor(np.frombuffer(values.tobytes(), np.float32)).reshape(3, 4),
        tensor_of(on_disk(tmp_path / "values", values, order=(1, 0))),
    ):
        assert torch.from_dlpack(tensor).tolist() == values.tolist()
        assert torch.from_dlpack(tensor.__dlpack__()).tolist() == values.tolist()
        assert np.from_dlpack(tensor).tolist() == values.tolist()


def test_an_export_that_needs_a_copy_is_refused_if_none_is_allowed(tmp_path):
    for tensor in Tensor(weights(3))[::-1], tensor_of(on_disk(tmp_path / "values", weights(3))):
        with pytest.raises(BufferError):
            np.from_dlpack(tensor, copy=False)


def test_a_producer_that_refuses_numpy_comes_in_by_dlpack():
    class LikeCuPy(Producer):
        def __array__(self, dtype=None, copy=None):
            raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    assert Tensor(LikeCuPy(torch.arange(3))).numpy().tolist() == [0, 1, 2]


def test_torchs_special_tensors_give_their_values():
    dense, turned = torch.tensor([[0.0, 2.0], [0.0, -1.0]]), torch.tensor([1 + 2j, 3 - 4j])
    for special, expected in (
        (torch.nn.Parameter(dense) * 1, dense),
        (dense.to_sparse(), dense),
        (dense[0].expand(3, 2), dense[0].repeat(3, 1)),
        (turned.conj(), torch.tensor([1 - 2j, 3 + 4j])),
        (turned.conj().imag, torch.tensor([-2.0, 4.0])),
        (torch.tensor(1.5, dtype=torch.bfloat16), np.array(1.5, "bfloat16")),
        (torch.zeros(0, 2, dtype=torch.bfloat16), np.zeros((0, 2), "bfloat16")),
    ):
        assert Tensor(special) == expected
        assert Tensor(special).numpy().tobytes() == np.asarray(expected).tobytes()


def test_torchs_packed_float4_is_two_values_to_a_byte():
    pairs = torch.tensor([[0xF1], [0x72]], dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    assert Tensor(pairs) == np.array([[0.5, -6], [1, 6]], "float4_e2m1fn")


def test_a_slice_of_a_torch_tensor_retains_its_storage():
    assert Tensor(torch.zeros(100)[:2]).inspect().retained_bytes == 400


def test_a_meta_tensor_is_an_error():
    with pytest.raises(Error, match="meta device"):
        Tensor(torch.empty(2, device="meta"))
