"""A model's architecture in one line."""

from collections import Counter

from tensorloupe.anatomy.divisions.heads import heads_in
from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.names.reading import role_of
from tensorloupe.anatomy.names.vocabulary import Role
from tensorloupe.anatomy.settings.terms import Term
from tensorloupe.engine.job import Job
from tensorloupe.tensor import text


def architecture_of(model: Model, job: Job) -> str:
    """llama · 30 layers · 576 wide · 9 heads, 3 KV · 134.5 M values · bfloat16 · tied"""
    settings, entries = model.settings, model.snapshot.entries
    heads, count = heads_in(settings, ""), settings.count
    sizes, seen, has_head = Counter[str](), set[object](), False
    coded = model.quantized
    parts_of_others = {name for weight in coded.values() for name in weight.companions}
    for name, entry in job.paced(entries.items()):
        if name in parts_of_others or model.bookkeeping_of(name):
            continue
        array = coded[name].array if name in coded else entry.array
        key = array.backing.key and (array.backing.key, array.shape, getattr(array, "offset", 0))
        if key is None or key not in seen or name in coded:
            seen.add(key)
            sizes[entry.packed or array.type_name] += array.size
            has_head |= role_of(name) is Role.HEAD
    total = sum(sizes.values())
    types = [name for name, size in sizes.most_common(3) if 20 * size >= total]
    experts, used = count(Term.EXPERTS), count(Term.EXPERTS_USED)
    is_two_stacks = bool(settings["is_encoder_decoder"])
    parts = (
        "adapter" if model.is_adapter else settings.architecture or settings.model_type,
        "encoder and decoder" if is_two_stacks else _counted(count(Term.LAYERS), "layer"),
        f"{heads.channels:,} wide" if heads.channels else "",
        _counted(heads.queries, "head") + f", {heads.keys:,} KV" * (0 < heads.keys < heads.queries),
        _counted(experts, "expert") + f", {used:,} in use" * bool(experts and used),
        f"{text.quantity(total)} parameters" if total and not model.unexplained else "",
        ", ".join(types),
        "tied" if model.generates and model.is_tied and not has_head else "",
    )
    return " · ".join(filter(None, parts))


def _counted(count: int, noun: str) -> str:
    return text.counted(count, noun) if count else ""
