"""Tensors that are evidently a quantizer's codes, and that no scheme has decoded."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator

from tensorloupe.anatomy.names.operations import takes_codes
from tensorloupe.anatomy.names.parts import is_code_type
from tensorloupe.anatomy.names.patterns import leaf_of, module_of
from tensorloupe.anatomy.weight import Weight
from tensorloupe.tensor import text
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Kind, kind_of
from tensorloupe.tensor.snapshot import Entry, Snapshot

# What lies beside codes in the quantizers that are in use, by the last part of its name.
_HELPER = re.compile(
    r"(?i)scale|absmax|zero|(^|_)zp$|codebook|centroid|(^|_)lut$|g_idx|^SCB$|quant_|qmeta|^s_"
)
_CODES = re.compile(r"(?i)qweight|qdata|packed|quantized|^codes$|^w_q$|^q_weight$|trellis|qidxs")
_KERAS_VARIABLE = re.compile(r"(^|/)vars/[0-9]+$")


def unknown_codes(snapshot: Snapshot, claimed: Collection[str]) -> Iterator[Weight]:
    """One for each weight, with its codes as the array. `claimed` are the names to pass over."""
    entries = snapshot.entries
    claimed = set(claimed)
    for name, entry in entries.items():
        if entry.steps and name not in claimed:
            parts = tuple(step.name for step in entry.steps if step.name in entries)
            claimed.update((name, *parts))
            obstacle = _obstacle(entry.array, parts)
            yield Weight(name, name, entry.array, companions=parts, obstacle=obstacle)
    suspects = [n for n, entry in entries.items() if _may_be_codes(entry) and n not in claimed]
    modules: dict[str, list[str]] = defaultdict(list)
    for name in entries if suspects else ():
        if name not in claimed:
            modules[module_of(name)].append(name)
    taken: set[str] = set()
    for name in sorted(suspects, key=lambda name: -entries[name].array.size):
        if name in taken or (_HELPER.search(leaf_of(name)) and not entries[name].feeds):
            continue
        found = _companions(snapshot, name, modules[module_of(name)])
        if found is not None:
            companions = tuple(each for each in found if each != name and each not in taken)
            taken.update((name, *companions))
            array = entries[name].array
            obstacle = _obstacle(array, companions)
            yield Weight(name, _plain_name(name), array, companions=companions, obstacle=obstacle)


def _obstacle(codes: LazyArray, companions: tuple[str, ...]) -> str:
    beside = text.listed([*map(leaf_of, companions)], 3)
    return (
        f"it is stored as {codes.type_name} codes{beside and f' beside {beside}'}, "
        "in a packing that is not decoded."
    )


def _may_be_codes(entry: Entry) -> bool:
    array = entry.array
    is_narrow = array.dtype.itemsize <= 4 and len(array.shape) > 1 and is_code_type(array.dtype)
    return is_narrow or bool(entry.packed)


def _companions(snapshot: Snapshot, name: str, siblings: list[str]) -> list[str] | None:
    """None if nothing says that these integers are codes."""
    entry = snapshot.entries[name]
    if entry.feeds:
        op, inputs, _ = entry.feeds
        if not takes_codes(op) or _HELPER.search(leaf_of(name)):
            return None
        return [each for each in inputs if each and _HELPER.search(leaf_of(each))]
    if _KERAS_VARIABLE.search(name):  # Variables go by number, and the scale comes last.
        last = max(siblings, key=lambda each: (len(each), each))
        is_scale = kind_of(snapshot.entries[last].array.dtype) is Kind.FLOAT
        return [last] if entry.array.dtype.itemsize == 1 and is_scale else None
    leaf = leaf_of(name)
    is_named = bool(entry.packed or _CODES.search(leaf))
    # Where a module holds several weights, each one's scales begin with its name.
    stem = leaf[: max(leaf.rfind("_"), 0)] if is_named else leaf
    kin = [each for each in siblings if stem and leaf_of(each).startswith(stem) and each != name]
    if any(_HELPER.search(leaf_of(each)) for each in kin):
        return [each for each in kin if not each.endswith("bias")]
    is_weight = is_named or "weight" in leaf or leaf in ("kernel", "_data", "B")
    if is_named or (is_weight and any(_HELPER.search(leaf_of(each)) for each in siblings)):
        return [each for each in siblings if leaf_of(each) != "bias"]
    return None


def _plain_name(name: str) -> str:
    leaf, module = leaf_of(name), module_of(name)
    if leaf in ("weight", "kernel") or not module or _KERAS_VARIABLE.search(name):
        return name
    if leaf_of(module) == "weight":
        return module
    return f"{module}.weight"
