"""A config that contradicts how the weights are stored. Loaders go by the config."""

from collections.abc import Iterable, Iterator

from tensorloupe.anatomy.quantization.methods import setting, stated_anywhere
from tensorloupe.anatomy.weight import Weight
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe.tensor.text import counted

_METHODS = ("gptq", "awq", "auto-round", "compressed-tensors")
_NO_CONFIG_JSON = ("scale_weight", "qscale_weight", ".scale")
"""ComfyUI's, Mistral's and DeepSeek's own loaders do not read it."""


def contradictions(snapshot: Snapshot, weights: Iterable[Weight]) -> Iterator[Finding]:
    decoded = [each for each in weights if each.made_by and not each.obstacle]
    if decoded and str(setting(snapshot, "quant_method")).lower() in _METHODS:
        yield from _misstated(snapshot, decoded)
    elif decoded:
        yield from _unstated(snapshot, decoded)


def _unstated(snapshot: Snapshot, weights: list[Weight]) -> Iterator[Finding]:
    metadata = snapshot.metadata
    if "config.model_type" not in metadata or any(
        value is not None and ("quant" in key or "compression_config" in key)
        for key, value in metadata.items()
    ):
        return
    names = tuple(
        each.name
        for each in weights
        if each.guess and not any(name.endswith(_NO_CONFIG_JSON) for name in each.companions)
    )
    if names:
        some = counted(len(names), "weight is", "weights are")
        message = (
            f"config.json has no quantization_config, but {some} "
            f"quantized, such as {names[0]}. A loader that goes by it would not decode them."
        )
        yield Finding("config", "warning", names, message)


def _misstated(snapshot: Snapshot, weights: list[Weight]) -> Iterator[Finding]:
    """With mixed precision, a weight may have any of the values that the config has somewhere."""
    bits = stated_anywhere(snapshot, "bits", "num_bits", "w_bit")
    sizes = stated_anywhere(snapshot, "group_size", "q_group_size")
    if setting(snapshot, "quant_method") == "compressed-tensors":
        strategies = (v for k, v in snapshot.metadata.items() if k.endswith(".weights.strategy"))
        sizes = sizes if all(each == "group" for each in strategies) else []
    elif str(setting(snapshot, "version")).lower() == "gemv":  # Its scales are padded.
        sizes = []
    other_bits, other_groups = {}, {}
    for weight in weights:
        backing, shape = weight.array.backing, weight.array.shape
        scales = next((n for n in weight.companions if n.endswith(("scales", "_scale"))), None)
        is_packed = weight.name.endswith(("qweight", "weight_packed"))
        if not (is_packed and scales and "int" in backing.type_name and weight.array.size):
            continue
        if bits and backing.bits not in bits:
            other_bits[weight.name] = f"{backing.bits:g} bits"
        inputs = shape[-1]
        groups = snapshot.entries[scales].array.size * inputs // weight.array.size
        if sizes and groups not in (-(-inputs // n) if n > 0 else 1 for n in sizes):
            other_groups[weight.name] = f"{counted(groups, 'scale')} for {inputs:,} inputs"
    for what, stated, found in (("bits", bits, other_bits), ("group size", sizes, other_groups)):
        for name, own in list(found.items())[:1]:
            more = f" (with {counted(len(found) - 1, 'more weight')})" if len(found) > 1 else ""
            message = (
                f"{name} contradicts the quantization_config{more}: it has {own}, but the config "
                f"gives the {what} as {' or '.join(map(str, stated))}. A loader would refuse it, "
                "or decode it wrongly."
            )
            yield Finding("config", "warning", tuple(found), message)
