"""Which tensor of a GGUF file a framework's weight becomes, by llama.cpp's own tables."""

import re
from collections.abc import Iterator, Sequence

from tensorloupe.anatomy.settings.settings import Settings
from tensorloupe.anatomy.settings.terms import Term
from tensorloupe.anatomy.weight import Weight
from tensorloupe.tensor.snapshot import Snapshot

_MOST_ADAPTED_BLOCKS = 256
_FACTOR = re.compile(r"base_model\.model\.(.+)\.lora_([AB])\.weight")
_SUFFIXES = (".weight", ".bias", ".weight.lora_a", ".weight.lora_b")


def gguf_namesakes(
    plain: Sequence[Weight], gguf: Sequence[Weight], snapshot: Snapshot
) -> Iterator[tuple[Weight, Weight]]:
    """`gguf` are weights of `snapshot`."""
    from gguf import MODEL_ARCH_NAMES, get_tensor_name_map

    settings = Settings(snapshot)
    known = next((k for k, each in MODEL_ARCH_NAMES.items() if each == settings.architecture), None)
    blocks = min(settings.count(Term.LAYERS), len(snapshot.entries))
    if snapshot.metadata.get("general.type") == "adapter":
        blocks = _MOST_ADAPTED_BLOCKS  # It does not say, and may adapt only the last.
    if known is None or not blocks:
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
