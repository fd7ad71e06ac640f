"""The list of quantization schemes. Each is known by names and types, so it needs no config."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from tensorloupe.storage.interruption import check_interruption
from tensorloupe.system.errors import Error
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Entry, Snapshot, Trait
from tensorloupe.tensor.text import counted

if TYPE_CHECKING:
    from tensorloupe.anatomy.weight import Weight


class Scheme(NamedTuple):
    module: str
    """Imported only for a snapshot that has such a name. It has

    - `decode(snapshot, name) -> Weight`, which raises `Misfit` if the tensors are not the scheme's.
      It reads no codes or scales, and at most the few bytes that hold a weight's shape;
    - if the codes are packed, `packing(snapshot, name) -> Packing | None`, which reads nothing.
    """
    endings: tuple[str, ...]
    """Of one name that each of its weights has. The functions are given that name."""
    built_into: Trait | None = None
    """The one format that has it. Where that format's reader decodes it, the scheme only adds how
    coarse it is."""
    is_evident: bool = False
    """Whether no other library has its names, so that no config needs to confirm it."""


SCHEMES = (
    Scheme("ggml", ("",), Trait.GGUF),
    Scheme("pytorch", ("",), Trait.PICKLED),
    Scheme("graph_steps", ("",), Trait.GRAPH),
    Scheme("onnx_blocks", ("",), Trait.ONNX),
    Scheme("onnx", ("_quantized", "_Q2", "_Q4", "_Q8", "_Bnb4", "_scale")),
    Scheme("gptq", ("qweight",)),
    Scheme("bitsandbytes", (".absmax", "SCB")),
    Scheme("compressed_tensors", ("weight_packed",)),
    Scheme("torchao", ("_qdata",), is_evident=True),
    Scheme("hqq", ("W_q",), is_evident=True),
    Scheme("quanto", ("._data",), is_evident=True),
    Scheme("keras", ("vars/0",)),
    Scheme("weight_scales", ("_scale", ".scale", "_scale_inv", "scale_weight")),
    Scheme("mxfp4", ("blocks",)),
    Scheme("mlx", ("scales",)),
)
"""Where two fit the same tensors, the first counts."""


def decoded_weights(snapshot: Snapshot) -> Iterator["Weight"]:
    from tensorloupe.anatomy.quantization.arrays import Misfit
    from tensorloupe.anatomy.quantization.methods import guess_about

    seen, guess = set(), guess_about(snapshot)
    for scheme, name in _candidates(snapshot, snapshot.traits):
        with suppress(Misfit, Error):
            weight: Weight = _module(scheme).decode(snapshot, name)
            if weight.name not in seen:
                seen.add(weight.name)
                is_sure = not guess or scheme.built_into or scheme.is_evident
                yield weight if is_sure else replace(weight, guess=guess)


def with_packed_marked(snapshot: Snapshot) -> Snapshot:
    """So that nothing which shows or measures stored tensors takes their codes for weights."""
    entries, schemes = snapshot.entries, dict[str, str]()
    for scheme, name in _candidates(snapshot, Trait.NONE):
        find = getattr(_module(scheme), "packing", None)
        if packing := find and find(snapshot, name):
            there = (other for other in packing.others if other in entries)
            codes = (other for other in there if entries[other].array.dtype.kind in "iu")
            schemes |= dict.fromkeys([packing.codes, *codes], packing.scheme)
    if not schemes:
        return snapshot
    marked = dict(entries)
    for name, label in schemes.items():
        note = ", ".join(filter(None, [f"packed ({label})", entries[name].note]))
        marked[name] = replace(entries[name], packed=label, note=note)
    findings = (*snapshot.findings, *packed_findings({name: marked[name] for name in schemes}))
    return replace(snapshot, entries=marked, findings=findings)


def packed_findings(entries: Mapping[str, Entry]) -> list[Finding]:
    schemes = {name: entry.packed for name, entry in entries.items() if entry.packed}
    message = (
        f"{counted(len(schemes), 'tensor is', 'tensors are')} packed by "
        f"{' and '.join(dict.fromkeys(schemes.values()))} and listed as stored. "
        "Statistics of packed tensors describe their codes, not the weights."
    )
    return [Finding("packed", "info", tuple(schemes), message)] if schemes else []


def _candidates(snapshot: Snapshot, traits: Trait) -> Iterator[tuple[Scheme, str]]:
    schemes = [each for each in SCHEMES if not each.built_into or each.built_into in traits]
    endings = tuple(ending for scheme in schemes for ending in scheme.endings)
    for name in [name for name in snapshot.entries if name.endswith(endings)]:
        check_interruption()
        yield from ((scheme, name) for scheme in schemes if name.endswith(scheme.endings))


@cache
def _module(scheme: Scheme) -> ModuleType:
    return import_module(f"{__package__}.{scheme.module}")
