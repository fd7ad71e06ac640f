"""What a checkpoint's config says about how it was quantized."""

from collections.abc import Callable
from functools import partial
from itertools import count, takewhile
from typing import TypeVar
from weakref import WeakKeyDictionary

from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Plain, Snapshot, Trait

_T = TypeVar("_T")

_CONFIG = "config.quantization_config."
_GROUP = "config_groups.group_{}.weights."
# Those whose loaders are known to read the tensors as the schemes here do.
_KNOWN = (
    *("auto-round", "awq", "bitsandbytes", "compressed-tensors", "fbgemm_fp8", "fp8", "gptq"),
    *("modelopt", "mxfp4", "hqq", "quanto", "torchao"),
)


def setting(snapshot: Snapshot, key: str) -> Plain:
    return snapshot.metadata.get(_CONFIG + key)


def _asked_once(question: Callable[[Snapshot], _T]) -> Callable[[Snapshot], _T]:
    """For what each of a model's weights needs to know."""
    answers = WeakKeyDictionary[Snapshot, _T]()

    def answer(snapshot: Snapshot) -> _T:
        if snapshot not in answers:
            answers[snapshot] = question(snapshot)
        return answers[snapshot]

    return answer


@_asked_once
def block_sizes(snapshot: Snapshot) -> list[Shape]:
    """The sizes that a scale may cover, along the last two axes: the config's, then the usual."""
    keys = ["weight_block_size", "group_size"]
    for group in takewhile(partial(_has_group, snapshot), count()):
        keys += (_GROUP.format(group) + key for key in ("block_structure", "group_size"))
    given = (setting(snapshot, key) for key in keys)
    blocks = (size if isinstance(size, list) else [1, size] for size in given)
    sizes = (tuple(n for n in block if isinstance(n, int) and n > 0) for block in blocks)
    return [*(size for size in sizes if len(size) == 2), (128, 128)]


def stated_bits(snapshot: Snapshot) -> list[int]:
    groups = takewhile(partial(_has_group, snapshot), count())
    given = (setting(snapshot, f"{_GROUP.format(group)}num_bits") for group in groups)
    return [bits for bits in given if isinstance(bits, int)]


def stated_anywhere(snapshot: Snapshot, *keys: str) -> list[int]:
    """The values that these options have for any of the weights."""
    given = (
        value
        for key, value in snapshot.metadata.items()
        if key.startswith(_CONFIG) and key.rpartition(".")[2] in keys and "_activations." not in key
    )
    return sorted({value for value in given if isinstance(value, int)})


@_asked_once
def may_be_searched(snapshot: Snapshot) -> bool:
    """Whether the config shows more than rounding to nearest: GPTQ's order of columns, a search
    for the scales that clips, or AutoRound's tuning."""
    groups = takewhile(partial(_has_group, snapshot), count())
    return setting(snapshot, "quant_method") == "auto-round" or any(
        setting(snapshot, f"{stem}actorder") or "mse" in str(setting(snapshot, f"{stem}observer"))
        for stem in map(_GROUP.format, groups)
    )


def _has_group(snapshot: Snapshot, number: int) -> bool:
    return setting(snapshot, f"{_GROUP.format(number)}num_bits") is not None


def is_about_storage(key: str, value: Plain) -> bool:
    """Whether an item of metadata tells how weights are quantized. torchao has one for each."""
    is_torchao = key == "tensor_names" or str(value).startswith('{"_type": ')
    return is_torchao or "quantization" in key


def guess_about(snapshot: Snapshot) -> str:
    """Why the tensors' names alone had to tell their scheme; nothing if the config confirms it.

    Libraries share names, and differ in what they mean by them.
    """
    if (
        snapshot.traits & (Trait.ONNX | Trait.GGUF)
        or "config.quantization.bits" in snapshot.metadata
    ):
        return ""
    method = setting(snapshot, "quant_method")
    if any(key.startswith(f"{_CONFIG}transform_config.") for key in snapshot.metadata):
        return "the weights were rotated before they were quantized, which is not undone"
    if str(method).lower() in _KNOWN:
        return ""
    return f"the method “{method}” is not a known one" if method else "no config names the method"
