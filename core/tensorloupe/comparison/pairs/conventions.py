"""What a target format is known to expect: GGUF's names and layouts, and ONNX's graph order."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise

from tensorloupe.anatomy.names.patterns import leaf_of, module_of
from tensorloupe.comparison.pairs.sides import Inventory, Weight
from tensorloupe.comparison.pairs.transforms import Transform, transform
from tensorloupe.tensor.snapshot import Snapshot

# llama.cpp's converter interleaves the halves of each head of Q and K for these, and for those
# in the second list it does not. Of any other architecture, the values alone decide.
_REORDERED = ("llama", "granite", "granitemoe", "minicpm", "olmo", "smollm3")
_NOT_REORDERED = re.compile(r"(qwen|phi|gemma|olmo2|olmoe|stablelm|starcoder2).*")
_AS_THEY_ARE = ("bert", "t5", "t5encoder")
_NORMS_PLUS_ONE = ("gemma", "gemma2", "gemma3")
_MOST_ADAPTED_BLOCKS = 256
_FACTOR = re.compile(r"base_model\.model\.(.+)\.lora_([AB])\.weight")
_SUFFIXES = (".weight", ".bias", ".weight.lora_a", ".weight.lora_b")
_PROJECTION = re.compile(r"\.([qk])_proj\.(weight|bias)$")


def architecture(snapshot: Snapshot) -> str:
    """GGUF's name for it, or nothing."""
    named = snapshot.metadata.get("general.architecture")
    return named if snapshot.format.startswith("GGUF") and isinstance(named, str) else ""


def is_export(snapshot: Snapshot) -> bool:
    """Whether its format is one that models are converted to, and not trained in."""
    return snapshot.format.startswith(("GGUF", "ONNX"))


def is_rotary(kind: str) -> bool:
    """Whether GGUF's architecture is known to have rotary positions."""
    return kind in _REORDERED or bool(_NOT_REORDERED.fullmatch(kind))


def is_known(kind: str) -> bool:
    """Whether it is known how llama.cpp wants the weights of GGUF's architecture laid out."""
    return is_rotary(kind) or kind in _AS_THEY_ARE


def gguf_namesakes(
    plain: Sequence[Weight], gguf: Sequence[Weight], snapshot: Snapshot
) -> Iterator[tuple[Weight, Weight]]:
    """A framework's weights with those of the GGUF `snapshot`, by llama.cpp's name tables."""
    from gguf import MODEL_ARCH_NAMES, get_tensor_name_map

    name = architecture(snapshot)
    known = next((key for key, each in MODEL_ARCH_NAMES.items() if each == name), None)
    blocks = snapshot.metadata.get(f"{name}.block_count")
    if snapshot.metadata.get("general.type") == "adapter":
        blocks = _MOST_ADAPTED_BLOCKS  # It does not say, and may adapt only the last.
    elif isinstance(blocks, int):
        blocks = min(blocks, len(snapshot.entries))
    if known is None or not isinstance(blocks, int):
        return
    table = get_tensor_name_map(known, blocks)
    free = {weight.plain_name: weight for weight in gguf}
    for weight in plain:
        own = weight.plain_name
        if factor := _FACTOR.fullmatch(own):
            own = f"{factor[1]}.weight.lora_{factor[2].lower()}"
        spellings = (own, own.partition(".")[2])
        names = (table.get_name(each, try_suffixes=_SUFFIXES) for each in spellings)
        if target := next((free.pop(each) for each in names if each in free), None):
            yield weight, target


def expected_steps(
    a: Inventory, b: Inventory, name_a: str, name_b: str
) -> dict[str, Transform | None]:
    """By kind, the transform that the target's convention demands of a pair, or None for one that
    it forbids. Only between a GGUF file and something else."""
    into_gguf = bool(architecture(b.snapshot))
    if into_gguf == bool(architecture(a.snapshot)):
        return {}
    snapshot, name = (b.snapshot, name_a) if into_gguf else (a.snapshot, name_b)
    kind = architecture(snapshot)
    if projection := _PROJECTION.search(name):
        heads = snapshot.metadata.get(f"{kind}.attention.head_count")
        if projection[1] == "k":
            heads = snapshot.metadata.get(f"{kind}.attention.head_count_kv", heads)
        if kind in _REORDERED and isinstance(heads, int):
            return {"rotary": transform("rotary", heads=heads, axis=0, inverse=not into_gguf)}
        return {"rotary": None} if _NOT_REORDERED.fullmatch(kind) else {}
    if kind in _NORMS_PLUS_ONE and name.endswith("norm.weight"):
        return {"offset": transform("offset", value=1.0 if into_gguf else -1.0)}
    return {}


def consumer_of(stock: Inventory, name: str) -> str:
    """The operation that an ONNX tensor feeds, or nothing."""
    operation = stock.snapshot.entries[name].feeds
    return operation.op if operation else ""


def names_from_graph(stock: Inventory) -> dict[str, str]:
    """For ONNX's nameless MatMul weights, the name that the bias added after each suggests."""
    if not stock.snapshot.format.startswith("ONNX"):
        return {}
    used = (name for name in stock.weights if not stock.bookkeeping(name))

    def sort_of(name: str) -> str:
        consumer = consumer_of(stock, name)
        if consumer.startswith("MatMul"):
            return "weight"
        return "bias" if (consumer, leaf_of(name)) == ("Add", "bias") else ""

    # An optimiser may have put Q, K and V's products ahead of their three biases.
    runs = [(sort, list(names)) for sort, names in groupby(used, sort_of)]
    return {
        weight: f"{module_of(bias)}.weight"
        for (first, weights), (second, biases) in pairwise(runs)
        if (first, second) == ("weight", "bias") and len(weights) == len(biases)
        for weight, bias in zip(weights, biases, strict=True)
    }
