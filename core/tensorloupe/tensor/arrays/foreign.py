"""Other libraries' tensors as lazy arrays. No framework is imported: the caller brought it."""

import sys
from typing import Any

import numpy as np

from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays import dlpack
from tensorloupe.tensor.arrays.lazy import Backing, LazyArray
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.dtypes import Array, DType, as_dtype, dtype_name
from tensorloupe.tensor.encodings import packed
from tensorloupe.tensor.regions import Region, Shape, as_key


class ArrayHolder:
    """The base of the public `Tensor`, by which the layers below it recognise one."""

    __slots__ = ("_array",)
    _array: LazyArray


def is_tensor(value: object) -> bool:
    """Whether `value` is some library's array, rather than a container or a plain value."""
    return hasattr(value, "__dlpack__") or hasattr(value, "__array__")


def as_array(value: object) -> LazyArray:
    """A `Tensor`, numpy array, torch tensor, DLPack producer or list, shared if it can be."""
    if isinstance(value, ArrayHolder):
        return value._array
    torch = sys.modules.get("torch")
    try:
        if torch is not None and isinstance(value, torch.Tensor):
            return _from_torch(value, torch)
        values = _from_protocols(value)
    except (TypeError, ValueError, RuntimeError, BufferError) as error:
        raise Error(f"This {type(value).__name__} cannot be read as a tensor: {error}") from None
    if values.dtype.kind == "T":
        values = values.astype(object)
    if values.dtype.kind == "O" and not all(isinstance(item, str | bytes) for item in values.flat):
        raise Error(f"This {type(value).__name__} is not a tensor of numbers or strings.")
    return InMemory(values)


def _from_protocols(value: object) -> Array:
    if not hasattr(value, "__dlpack__"):
        return np.asarray(value)
    if hasattr(value, "__array__"):
        try:
            return np.asarray(value)
        except (TypeError, ValueError):  # CuPy does not leave its device so, nor MLX's bfloat16.
            if not hasattr(value, "__dlpack_device__"):  # JAX's tracers, which say why.
                raise
    return dlpack.receive(value)


def _from_torch(tensor: Any, torch: Any) -> LazyArray:
    tensor = tensor.detach()
    if tensor.is_meta:
        raise Error("A torch tensor on the meta device has no values.")
    if tensor.is_quantized:
        tensor = tensor.dequantize()
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if str(tensor.dtype) == "torch.float4_e2m1fn_x2":
        pairs = np.atleast_1d(tensor.view(torch.uint8).cpu().numpy())
        values = packed(as_dtype("float4_e2m1fn"), 4).decode(pairs.reshape(-1))
        return InMemory(values.reshape(*pairs.shape[:-1], 2 * pairs.shape[-1]))

    dtype = as_dtype(tensor.dtype)
    storage = tensor.untyped_storage()
    device = str(tensor.device)
    shared = device == "cpu" and not (tensor.is_conj() or tensor.is_neg())
    key = (device, storage.data_ptr())
    backing = Backing(dtype_name(dtype), 8 * dtype.itemsize, storage.nbytes(), key, device, shared)
    if shared:
        return InMemory(_to_numpy(tensor, dtype), backing)
    return _TorchArray(tensor, dtype, backing)


def _to_numpy(tensor: Any, dtype: DType) -> Array:
    if dtype.isbuiltin == 2:  # One of ml_dtypes' types, which torch will not hand to numpy.
        tensor = tensor.view(getattr(sys.modules["torch"], f"int{8 * dtype.itemsize}"))
    values: Array = tensor.numpy()
    return values.view(dtype)


class _TorchArray(LazyArray):
    """A tensor on an accelerator, or a lazily conjugated one. Only what is read is copied."""

    __slots__ = ("_backing", "_tensor")
    portable = False

    def __init__(self, tensor: Any, dtype: DType, backing: Backing) -> None:
        super().__init__(dtype, tuple(tensor.shape))
        self._tensor = tensor
        self._backing = backing

    def read(self, region: Region, buffer: Array | None = None) -> Array:
        part = self._tensor[as_key(region)].resolve_conj().resolve_neg()
        return _to_numpy(part.cpu(), self.dtype)

    @property
    def strides(self) -> Shape:
        return tuple(self._tensor.stride())

    @property
    def backing(self) -> Backing:
        return self._backing
