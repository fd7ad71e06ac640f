"""Quantized weights that a library keeps as codes in ordinary tensors, beside their scales.

They are known by their companions and types, so a file without its config is recognised too.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

from tensorloupe.formats.common.contents import Contents
from tensorloupe.tensor.dtypes import dtype_name
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Entry
from tensorloupe.tensor.text import counted

_METHOD = "config.quantization_config.quant_method"
_BNB_STATES = (".quant_state.bitsandbytes__nf4", ".quant_state.bitsandbytes__fp4")

Entries = Mapping[str, Entry]
Found = tuple[str, list[str]] | None
"""A scheme, and the names that hold its codes where they exist and are integers."""


def mark_packed(contents: Contents) -> None:
    entries = contents.entries
    schemes: dict[str, str] = {}
    for name in [name for name in entries if name.endswith(_ENDINGS)]:
        ending = next(ending for ending in _ENDINGS if name.endswith(ending))
        if found := _RECOGNISERS[ending](entries, name.removesuffix(ending)):
            scheme, (weight, *companions) = found
            if scheme == "GPTQ" and str(contents.metadata.get(_METHOD)).lower() == "awq":
                scheme = "AWQ"
            codes = [other for other in companions if "int" in _type(entries, other)]
            schemes |= dict.fromkeys([weight, *codes], scheme)
    for name, scheme in schemes.items():
        note = ", ".join(filter(None, [f"packed ({scheme})", entries[name].note]))
        entries[name] = replace(entries[name], packed=scheme, note=note)
    if schemes:
        message = (
            f"{counted(len(schemes), 'tensor is', 'tensors are')} packed by "
            f"{' and '.join(dict.fromkeys(schemes.values()))} and listed as stored. "
            "Statistics of packed tensors describe their codes, not the weights."
        )
        contents.findings.append(Finding("packed", "info", tuple(schemes), message))


def _type(entries: Entries, name: str) -> str:
    return dtype_name(entries[name].array.dtype) if name in entries else ""


def _gptq_or_awq(entries: Entries, stem: str) -> Found:
    weight, scales = f"{stem}qweight", f"{stem}scales"
    if "int" not in _type(entries, weight) or scales not in entries:
        return None
    # GPTQ packs along the inputs, which leaves a column for each column of scales.
    by_inputs = entries[weight].array.shape[-1:] == entries[scales].array.shape[-1:]
    scheme = "GPTQ" if by_inputs or f"{stem}g_idx" in entries else "AWQ"
    return scheme, [weight, f"{stem}qzeros"]


def _bitsandbytes_4(entries: Entries, weight: str) -> Found:
    # The codes may be stored in any type, even a float, so that they can be sharded with others.
    states = [weight + state for state in _BNB_STATES if weight + state in entries]
    if weight in entries and (states or f"{weight}.quant_map" in entries):
        return "bitsandbytes", [weight, f"{weight}.absmax", *states]
    return None


def _bitsandbytes_8(entries: Entries, stem: str) -> Found:
    weight = f"{stem}weight"
    return ("bitsandbytes", [weight]) if _type(entries, weight) == "int8" else None


def _compressed_tensors(entries: Entries, stem: str) -> Found:
    weight = f"{stem}weight_packed"
    if "int" in _type(entries, weight) and f"{stem}weight_scale" in entries:
        return "compressed-tensors", [weight, f"{stem}weight_scale", f"{stem}weight_zero_point"]
    return None


def _mxfp4_or_mlx(entries: Entries, stem: str) -> Found:
    scales = f"{stem}scales"
    if _type(entries, f"{stem}blocks") == "uint8" == _type(entries, scales):
        return "MXFP4", [f"{stem}blocks", scales]
    if _type(entries, f"{stem}weight") == "uint32":
        return "MLX", [f"{stem}weight", scales]
    return None


# By the ending of one name that the scheme always has. Each is given the rest of that name.
_RECOGNISERS: dict[str, Callable[[Entries, str], Found]] = {
    "qweight": _gptq_or_awq,
    ".absmax": _bitsandbytes_4,
    "SCB": _bitsandbytes_8,
    "weight_packed": _compressed_tensors,
    "scales": _mxfp4_or_mlx,
}
_ENDINGS = tuple(_RECOGNISERS)
