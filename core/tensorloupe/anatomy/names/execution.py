"""The order in which a model uses its tensors, as far as their names tell."""

import re
from collections.abc import Sequence
from functools import lru_cache

from tensorloupe.anatomy.names.reading import Reading, reading_of
from tensorloupe.anatomy.names.vocabulary import Role
from tensorloupe.tensor.names import natural_key, split_name

_STAGES = (
    *(Role.EMBEDDING, Role.POSITIONS),
    r"^[^#]*(?:embed|patch|stem|cls_token|conv1|conv2|bn1|pre_layr?e?r?norm)[^#]*$",
    r"#.*(?:input_layernorm|ln_1|\.attn_norm|attention_norm|norm1|#\.layer_norm|layernorm_before)",
    *(Role.QUERY_KEY_VALUE, Role.QUERY, Role.KEY, Role.VALUE),
    r"#.*(?:[._][qk]_(?:layer)?norm|rotary|relative_attention|sinks)",
    Role.OUTPUT,
    r"#.*(?:attn|attention|ln_2|ffn_norm|norm2|pre_feedforward|sa_layer|layernorm_after)",
    *(Role.ROUTER, Role.GATE_UP, Role.GATE, Role.UP, Role.DOWN),
    r"#",
    Role.NORM,
    r"^(?!.*(?:head|classifier|^output))",
)
"""A tensor has the first that fits it. The rest, which are heads, come last."""
_TOWERS = (r"decoder|^dec\.", "head")
"""What follows all else, in this order."""
_DEEPEST = 64


def execution_order(names: Sequence[str]) -> list[int]:
    """As `tree_order`, but each layer's children stand by the first tensor that they use."""
    paths, first = [tuple(split_name(name)) for name in names], dict[tuple[str, ...], int]()
    for name, path in zip(names, paths, strict=True):
        stage = _stage(reading_of(name))
        for depth in range(len(path), 0, -1):
            if first.get(path[:depth], stage + 1) <= stage:
                break
            first[path[:depth]] = stage

    @lru_cache(maxsize=4096)
    def key(path: tuple[str, ...]) -> str:
        stage = 0 if path[-1].isdecimal() else first[path]
        own = f"{stage:05}{natural_key(path[-1])}\1{path[-1]}"
        return f"{key(path[:-1])}\0{own}" if path[1:] else own

    return sorted(
        range(len(names)),
        key=lambda at: key(paths[at][:_DEEPEST]) + "\0".join(paths[at][_DEEPEST:]),
    )


@lru_cache(maxsize=1 << 14)
def _stage(reading: Reading) -> int:
    template = reading.template.lower().replace("/", ".")
    fits = (
        reading.role is stage if isinstance(stage, Role) else re.search(stage, template)
        for stage in _STAGES
    )
    stage = next((at for at, fit in enumerate(fits) if fit), len(_STAGES))
    is_cross = re.search(r"#\.(?:encoder_attn|cross_?att)", template)
    stage = 100 * _STAGES.index(Role.ROUTER) - 50 + stage if is_cross else 100 * stage
    tower = max(
        (at for at, each in enumerate(_TOWERS, 1) if re.search(each, template.partition("#")[0])),
        default=0,
    )
    return 10_000 * tower + stage
