"""Which of the base's weights an adapter's key means, and which way round that is stored."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cached_property

from tensorloupe.anatomy.names.reading import is_embedding
from tensorloupe.anatomy.settings.settings import Settings
from tensorloupe.anatomy.weight import Weight

_DEEPEST_PREFIX = 3
_RENAMED = (
    (r"\.mlp\.", ".block_sparse_moe."),
    (r"\.mlp\.", ".feed_forward."),
    (r"^lm_head\.", "embed_out."),
    *(
        (rf"\blayers\.(\d+)\.{loaded}\.", rf"encoder.layer.\1.{stored}.")
        for loaded, stored in (  # ViT and its like
            ("attention.q_proj", "attention.attention.query"),
            ("attention.k_proj", "attention.attention.key"),
            ("attention.v_proj", "attention.attention.value"),
            ("attention.o_proj", "attention.output.dense"),
            ("mlp.fc1", "intermediate.dense"),
            ("mlp.fc2", "output.dense"),
        )
    ),
)
"""transformers loads some modules under other names than their files have."""
_CONV1D = re.compile(r"(.*)\.(attn|crossattention|mlp)\.(c_\w+|q_attn)\.weight")
_TOKENS = re.compile(
    r"(^|\.)(embed_tokens|wte|word_embeddings|embed_in|shared|embeddings?)\.weight$"
)
_ONE_FILE = re.compile(r"(model\.diffusion_model|cond_stage_model|conditioner|text_encoders)\.")
_NUMBER = re.compile(r"(?<=[._])\d+(?=[._])")
HEAD = "lm_head.weight"


class Targets:
    def __init__(self, weights: Mapping[str, Weight], settings: Settings) -> None:
        self.weights = {weight.plain_name: weight for weight in weights.values()}
        self.settings = settings
        self._by_spelling: dict[str, dict[int, set[str]]] = defaultdict(lambda: defaultdict(set))
        for name in self.weights:
            for depth, spelling in enumerate(_spellings(name)):
                self._by_spelling[spelling][depth].add(name)

    def find(self, name: str, component: str = "") -> str | None:
        """The plain name of the one weight that is called so, but for the modules around it."""
        for each in (f"{component}.{name}", name):
            if each in self.weights:
                return each
        for each in dict.fromkeys([name, *(re.sub(old, new, name) for old, new in _RENAMED)]):
            for cut, spelling in enumerate(_spellings(each)):
                for depth, found in sorted(self._by_spelling.get(spelling, {}).items()):
                    # `classifier.dense` and `pooler.dense` are not one name under two prefixes.
                    if not (cut and depth) or _NUMBER.search(spelling):
                        own = [n for n in found if n.startswith(f"{component}.")] or list(found)
                        return own[0] if len(own) == 1 else None
        return None

    def lacks(self, component: str) -> bool:
        """Whether it surely has no such part. One file may hold a whole pipeline in other names."""
        return bool(component) and not any(
            name.startswith(f"{component}.") or _ONE_FILE.match(name) for name in self.weights
        )

    def has_its_like(self, name: str) -> bool:
        """Whether another layer has such a weight."""
        return any(_NUMBER.sub("#", each) in self._patterns for each in _spellings(name))

    @cached_property
    def tied(self) -> str | None:
        """The embedding, if it serves as the head too."""
        if self.settings["tie_word_embeddings"] is False or self.find(HEAD):
            return None
        found = [name for name in self.weights if _TOKENS.search(name) and is_embedding(name)]
        return found[0] if len(found) == 1 and self.settings.model_type else None

    def is_turned(self, name: str) -> bool | None:
        """Whether it has a row for each input, as GPT-2's layers do. PEFT goes by the layer's
        class, whatever its config says. None if nothing here tells."""
        if found := _CONV1D.fullmatch(name):
            for widening in ("attn.c_attn", "mlp.c_fc"):
                weight = self.weights.get(f"{found[1]}.{widening}.weight")
                if weight and len(shape := weight.array.shape) == 2 and shape[0] != shape[1]:
                    return shape[0] < shape[1]
            return None
        return False if self.settings.model_type or self.settings.architecture else None

    @cached_property
    def _patterns(self) -> set[str]:
        return {_NUMBER.sub("#", each) for each in self._by_spelling}


def _spellings(name: str) -> Iterator[str]:
    """As Kohya's files spell a path, less none, one or two parts that are no layer's number.

    Where `model` stands in it differs between a file and the model that is loaded from it.
    """
    parts = [part for part in name.split(".") if part != "model"]
    for depth in range(min(_DEEPEST_PREFIX, max(len(parts) - 1, 1))):
        if depth and any(part.isdecimal() for part in parts[: depth + 1]):
            return
        yield "_".join(parts[depth:])
