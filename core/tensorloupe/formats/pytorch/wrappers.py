"""Stand-ins for what PyTorch puts around tensors: parameters, subclasses, packed weights."""

import re
from collections.abc import Iterable, Mapping

from tensorloupe.formats.common import limits
from tensorloupe.formats.pickled.meanings import ITEM_COST, Meaning, Resolver, first_argument
from tensorloupe.formats.pickled.records import DICT, ITSELF, Record, is_record
from tensorloupe.formats.pytorch.distributed import dtensor, sharded_tensor
from tensorloupe.tensor.arrays.lazy import Unreadable
from tensorloupe.tensor.arrays.strided import Strided

_QUANTIZED_CONVOLUTION = re.compile(r"(__torch__\.)?torch\..*\bquantized\..*\.Conv\w*[123]d")
_CONVOLUTION_STATE = (
    *("in_channels", "out_channels", "kernel_size", "stride", "padding", "dilation", "transposed"),
    *("output_padding", "groups", "padding_mode", "weight", "bias", "scale", "zero_point"),
)


def _with_state(tensor: object, state: object) -> object:
    """A tensor, with any attributes that were set on it beneath its name."""
    return Record(DICT, state=state, pairs=[(ITSELF, tensor)]) if state else tensor


def _variable(record: Record, _: Resolver) -> object:
    """How torch wrote a parameter before 1.0."""
    return record.args[0] if record.args else record.state[0]


def _subclass(record: Record, resolve: Resolver) -> object:
    function, kind, args, state = record.args
    if function.name == "torch.nested._internal.nested_tensor._rebuild_njt":
        parts = args[0].named()
        return Record(DICT, pairs=[(name, parts[name]) for name in ("values", "offsets")])
    if function.name != "torch._utils._rebuild_wrapper_subclass":
        return _with_state(Record(function.name, tuple(args)), state)
    if kind.name.endswith(".ShardedTensor"):
        return sharded_tensor(state, resolve)
    slots = state[1] if isinstance(state, tuple) and len(state) == 2 else state
    if is_record(slots, DICT) and {"_local_tensor", "_spec"} <= slots.named().keys():
        return dtensor(slots.named(), args[2], resolve)
    return Record(DICT, state=state)  # It has no values but those among its attributes.


def _nested(record: Record, resolve: Resolver) -> object:
    """A nested tensor, as the list of its components."""
    buffer, sizes, strides, offsets = parts = [resolve(part) for part in record.args]
    if not isinstance(buffer, Strided) or any(isinstance(part, Unreadable) for part in parts):
        names = ("buffer", "sizes", "strides", "offsets")
        return Record(DICT, pairs=list(zip(names, parts, strict=True)))
    if not offsets.size:
        return []
    limits.check(resolve.source, offsets.size, limits.TENSORS, "tensors")
    count, rank = sizes.shape
    if strides.shape != sizes.shape or offsets.shape != (count,) or rank > limits.RANK:
        raise ValueError
    if any(part.dtype.kind != "i" for part in parts[1:]):
        raise TypeError
    resolve.charge(ITEM_COST * (count + sizes.size))
    components = []
    for lengths, steps, start in zip(*(part.values().tolist() for part in parts[1:]), strict=True):
        shape = limits.checked_shape(resolve.source, "a nested tensor", lengths)
        component = Strided(buffer.store, shape, tuple(steps), buffer.offset + start)
        if not component.fits_its_store() or component.size > buffer.store.count:
            raise ValueError
        components.append(component)
    return components


def _script_object(record: Record, _: Resolver) -> object:
    """Such as a quantized layer's packed weight and bias, less the name of its class."""
    return record.state[0]


def _convolution(record: Record, _: Resolver) -> Record:
    """A quantized convolution keeps its attributes in a tuple. Name them as its state_dict does."""
    if not isinstance(record.state, tuple) or len(record.state) != len(_CONVOLUTION_STATE) + 1:
        return record
    return Record(DICT, pairs=list(zip(_CONVOLUTION_STATE, record.state, strict=False)))


def _with_source(record: Record, _: Resolver) -> Record:
    """A module of StyleGAN or EDM, which is pickled together with its source text."""
    return Record(DICT, state=record.args[0].named()["state"])


def module_meanings(names: Iterable[str]) -> Mapping[str, Meaning]:
    """For those of a pickle's classes that hide the names of their tensors."""
    return {
        **dict.fromkeys(filter(_QUANTIZED_CONVOLUTION.fullmatch, names), _convolution),
        "torch_utils.persistence._reconstruct_persistent_obj": _with_source,
    }


WRAPPERS: Mapping[str, Meaning] = {
    "torch._utils._rebuild_parameter": first_argument,
    "torch._utils._rebuild_parameter_with_state": lambda r, _: _with_state(r.args[0], r.args[3]),
    "torch._utils._rebuild_nested_tensor": _nested,
    "torch._utils._rebuild_wrapper_subclass": lambda record, _: record,
    "torch._tensor._rebuild_from_type": _subclass,
    "torch._tensor._rebuild_from_type_v2": _subclass,
    "torch.tensor._rebuild_from_type": _subclass,
    "torch.nn.parameter.Parameter": _variable,
    "torch.autograd.variable.Variable": _variable,
    "torch.ScriptObject": _script_object,
}
