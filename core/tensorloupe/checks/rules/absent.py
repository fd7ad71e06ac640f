"""Tensors that a whole model ought to have, by its config or by its other layers and experts."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Mapping
from itertools import permutations
from string import digits
from typing import NamedTuple

from tensorloupe.anatomy.families.family import Family
from tensorloupe.anatomy.families.table import FAMILIES
from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.names.parts import Part, is_code_type
from tensorloupe.anatomy.names.patterns import layer_of, module_of, split_at_counters
from tensorloupe.anatomy.names.vocabulary import Hint, Purpose, Role
from tensorloupe.anatomy.settings.terms import Term
from tensorloupe.checks.rules.odd_rows import numbered
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.names import natural_key
from tensorloupe.tensor.snapshot import Entry

_FEWEST_LIKE = 4
"""In a model of no known family, so many layers must have a tensor for each that lacks it."""
_MOST_KINDS = 64
_MOST_COUNTED = 100_000
_TOWERS = r"vision|visual|audio|projector|connector|qformer"
_COMPANIONS = (
    ("up_proj", ("down_proj",)),
    ("gate_proj", ("up_proj",)),
    ("q_proj", ("o_proj", "out_proj", "dense")),
    ("ffn_up", ("ffn_down",)),
    ("attn_q", ("attn_output", "attn_o")),
)
_RANDOM = "A loader would start it at random, or refuse the file."


class _Member(NamedTuple):
    """A layer or an expert."""

    stack: str
    """What its tensors' names have before its number."""
    number: int
    prefix: str


def absent(model: Model, parts: Mapping[str, Part]) -> Iterator[Finding]:
    if not model.is_whole or model.is_adapter or model.is_graph:
        return
    layers, experts = _members(parts)
    yield from _from_like(experts, model, parts, noun="expert")
    yield from _from_like(layers, model, parts, noun="layer")
    yield from _scales(model, parts)
    yield from _whole_experts(experts, model)
    yield from _routed_nowhere(parts)
    if _family(model) is not None and layers:
        yield from _in_every_layer(parts)
        yield from _ends(model, {n: part for n, part in parts.items() if not _in_tower(n)})
    if model.family is not None and layers:
        yield from _whole_layers(layers, model)


def _family(model: Model) -> Family | None:
    """In a model of several parts, that of the language model."""
    kind = model.settings["text_config.model_type"]
    is_stock = model.settings["auto_map.AutoConfig"] is None
    inner = (each for each in FAMILIES if is_stock and kind in each.model_types.split())
    return model.family or next(inner, None)


def _in_tower(name: str) -> bool:
    return re.search(_TOWERS, name) is not None


def _members(parts: Mapping[str, Part]) -> list[dict[_Member, list[str]]]:
    """The layers and the experts, each with what follows its number in its tensors' names."""
    layers, experts = found = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    for name, (_, layer, _, reading) in parts.items():
        at, texts = reading.expert_at, reading.texts
        if layer is not None and reading.bookkeeping is None and len(texts) > 1:
            after = (at or 0) + 1
            is_last = after == len(texts) - 1
            ending = texts[-1] if is_last else "".join(split_at_counters(name)[2 * after :])
            (layers if at is None else experts)[name.removesuffix(ending)].append(ending)
    return [{_member(prefix): endings for prefix, endings in each.items()} for each in found]


def _member(prefix: str) -> _Member:
    stack = prefix.rstrip(digits)
    return _Member(stack, int(prefix[len(stack) :]), prefix)


def _from_like(
    members: Mapping[_Member, list[str]], model: Model, parts: Mapping[str, Part], noun: str
) -> Iterator[Finding]:
    """One whose tensors are a part of what more others have. Other kinds have other names too."""
    stacks: dict[str, dict[frozenset[str], list[_Member]]] = defaultdict(lambda: defaultdict(list))
    for member, endings in members.items():
        stacks[member.stack][frozenset(endings)].append(member)
    lost: dict[str, list[_Member]] = defaultdict(list)
    for kinds in (each for each in stacks.values() if 1 < len(each) <= _MOST_KINDS):
        numbers = [member.number for group in kinds.values() for member in group]
        for own, few in kinds.items():
            whole = max((k for k in kinds if k > own), key=lambda k: len(kinds[k]), default=None)
            if whole is None:
                continue
            is_inner = all(min(numbers) < member.number < max(numbers) for member in few)
            is_rare = len(few) == 1 and len(kinds[whole]) >= _FEWEST_LIKE and is_inner
            for ending in sorted(whole - own):
                like = parts[kinds[whole][0].prefix + ending]
                is_outnumbered = len(kinds[whole]) < len(few)
                if is_outnumbered and not (_family(model) and _is_in_all_alike(like)):
                    continue
                if _is_needed(
                    few[0].prefix + ending, like, model, is_sure=is_rare or noun == "expert"
                ):
                    lost[ending] += few
    for ending, few in lost.items():
        few.sort(key=lambda member: natural_key(member.prefix))
        more = f" and {len(few) - 1:,} more like it" if few[1:] else ""
        message = (
            f"{few[0].prefix}{ending}{more} is missing, although other {noun}s have it. {_RANDOM}"
        )
        near = (member.prefix + min(members[member]) for member in few)
        yield Finding("missing", "warning", tuple(near), message)


def _is_in_all_alike(part: Part) -> bool:
    """Whether it is a projection that no design adds to only a few layers."""
    is_extra = re.search("expert|shexp|_exps|shared|cross", part.reading.template)
    return part.purpose is Purpose.WEIGHT and part.role is not Role.ROUTER and not is_extra


def _is_needed(name: str, part: Part, model: Model, *, is_sure: bool) -> bool:
    if part.role is None or not name.endswith(("weight", "bias", "kernel", "_proj")):
        return False
    family = model.family or (None if _in_tower(name) else _family(model))
    if family is None or not (family.model_types or model.settings.architecture):
        return is_sure and part.role is not Role.NORM
    return not (family.optional and re.search(family.optional, name))


def _scales(model: Model, parts: Mapping[str, Part]) -> Iterator[Finding]:
    """A quantized module that lacks a tensor which nearly all of its like have."""
    entries = model.snapshot.entries
    coded = {
        name: module_of(name)
        for name, entry in entries.items()
        if entry.decoded_from
        or entry.packed
        or (is_code_type(entry.array.dtype) and parts[name].purpose is Purpose.CODES)
    }
    modules = _stored_in(coded.values(), entries)
    groups: dict[Hashable, dict[str, str]] = defaultdict(dict)
    for name, module in coded.items():
        groups[parts[name].reading.template.rpartition(".")[0]].setdefault(module, name)
    lost: dict[str, list[tuple[str, str]]] = defaultdict(list)
    for group in groups.values():
        kinds = Counter(map(modules.__getitem__, group))
        ((usual, count),) = kinds.most_common(1)
        for module, name in group.items() if 2 * count > len(group) else ():
            for ending in sorted(usual - modules[module]) if modules[module] < usual else ():
                if not ending.endswith("bias"):
                    lost[ending].append((module, name))
    for ending, found in lost.items():
        found.sort(key=lambda each: natural_key(each[0]))
        more = f" and {len(found) - 1:,} more like it" if found[1:] else ""
        message = (
            f"{found[0][0]}{ending}{more} is missing, although the other quantized layers or "
            "experts have it. That usually comes from a calibration that never reached it."
        )
        yield Finding("missing", "warning", tuple(name for _, name in found), message)


def _stored_in(modules: Iterable[str], entries: Mapping[str, Entry]) -> dict[str, frozenset[str]]:
    """What follows each module in the names of its stored tensors. Like modules share one set."""
    members: dict[str, list[str]] = {module: [] for module in modules}
    for name, entry in entries.items() if members else ():
        if (module := module_of(name)) in members:
            members[module] += entry.decoded_from or (name,)
    shared: dict[frozenset[str], frozenset[str]] = {}
    found = (frozenset(n[len(module) :] for n in names) for module, names in members.items())
    return dict(zip(members, (shared.setdefault(own, own) for own in found), strict=True))


def _whole_experts(experts: Mapping[_Member, list[str]], model: Model) -> Iterator[Finding]:
    stacks: dict[str, dict[int, str]] = defaultdict(dict)
    for member, endings in experts.items():
        stacks[member.stack][member.number] = member.prefix + min(endings)
    counted = model.settings.count(Term.EXPERTS) if model.family else 0
    for stack, there in stacks.items():
        is_routed = "shared" not in stack
        wanted = range(min(max(max(there) + 1, counted * is_routed), _MOST_COUNTED))
        if gone := [number for number in wanted if number not in there]:
            message = f"{stack[:-1]} lacks {numbered('expert', gone)}. {_RANDOM}"
            yield Finding("missing", "warning", (there[min(there)],), message)


def _routed_nowhere(parts: Mapping[str, Part]) -> Iterator[Finding]:
    """A router whose layer has no experts, although another has both."""
    layered = [
        (n, p) for n, p in parts.items() if p.layer is not None and not p.reading.bookkeeping
    ]
    router, weight = Role.ROUTER, Purpose.WEIGHT
    routers = {layer_of(n): n for n, p in layered if p.role is router and p.purpose is weight}
    served = {
        layer_of(name)
        for name, part in (layered if routers else ())
        if (part.expert is not None or part.suggests(Hint.EXPERTS))
        and not (part.role is router and part.purpose is weight)
    }
    if served & routers.keys() and (lost := sorted(routers.keys() - served, key=natural_key)):
        message = f"{text.listed(lost, 3)} has a router, but no experts. {_RANDOM}"
        yield Finding("missing", "warning", tuple(map(routers.__getitem__, lost)), message)


def _in_every_layer(parts: Mapping[str, Part]) -> Iterator[Finding]:
    """Projections that go together, where no layer is left to compare with."""
    modules = {name.rpartition(".")[0].rpartition(".")[2]: name for name in parts}
    for present, needed in _COMPANIONS:
        if present in modules and modules.keys().isdisjoint(needed):
            message = f"No layer has a {needed[0]}, although they have a {present}. {_RANDOM}"
            yield Finding("missing", "warning", (modules[present],), message)


def _whole_layers(layers: Mapping[_Member, list[str]], model: Model) -> Iterator[Finding]:
    settings, layout = model.settings, model.layout_of("")
    given = layout.sizes.get(Term.LAYERS) if layout else None
    sizes = Counter[str]()
    for member, endings in layers.items():
        sizes[member.stack] += len(endings)
    stack = max(sizes, key=sizes.__getitem__)
    count = (
        given.whole - settings.count(Term.DRAFT_LAYERS) * bool(settings.architecture)
        if given
        else 0
    )
    there = {member.number for member in layers if member.stack == stack}
    gone = [number for number in range(min(count, _MOST_COUNTED)) if number not in there]
    if given and gone and len(gone) < count:
        message = (
            f"The file lacks {numbered('layer', gone)} of {stack[:-1]}, since {given}. {_RANDOM}"
        )
        yield Finding("missing", "warning", (), message)


def _ends(model: Model, parts: Mapping[str, Part]) -> Iterator[Finding]:
    """What lies before and after the layers."""
    outer = {part.role for part in parts.values() if part.layer is None}
    has_norms = any(part.role is Role.NORM for part in parts.values())
    settings, key = model.settings, "tie_word_embeddings"
    is_untied = settings[key] is False and settings[f"text_config.{key}"] is False
    is_untied &= "ForConditionalGeneration" in str(settings["architectures"])
    if Role.HEAD not in outer and (is_untied or (model.generates and model.is_tied is False)):
        message = f"The output head is missing, and is not tied to the embedding. {_RANDOM}"
        yield Finding("missing", "warning", (), message)
    if (
        model.generates
        and Role.EMBEDDING not in outer
        and not (model.is_tied and Role.HEAD in outer)
    ) or (not model.generates and _lacks_tokens(model)):
        yield Finding("missing", "warning", (), f"The embedding is missing. {_RANDOM}")
    if has_norms and Role.NORM not in outer and Role.EMBEDDING in outer:
        message = f"The final norm is missing, although the layers have theirs. {_RANDOM}"
        yield Finding("missing", "warning", (), message)
    for own, other in permutations(("encoder", "decoder")):
        is_t5 = f"{own}.block.0.layer.0.layer_norm.weight" in parts
        final = "{}.final_layer_norm.weight".format
        if is_t5 and final(other) in parts and final(own) not in parts:
            yield Finding("missing", "warning", (), f"{final(own)} is missing. {_RANDOM}")


def _lacks_tokens(model: Model) -> bool:
    """Whether a model of text has nothing as long as its vocabulary."""
    if not (model.family and model.family.architectures) or model.is_quantized:
        return False
    shapes = (entry.array.shape for entry in model.snapshot.entries.values())
    longest = max((max(shape) for shape in shapes if shape[1:]), default=0)
    return 2 * longest < model.settings.count(Term.TOKENS)


def empty_weights(model: Model, parts: Mapping[str, Part]) -> Iterator[Finding]:
    entries = model.snapshot.entries
    names = [
        n
        for n, part in parts.items()
        if 0 in entries[n].array.shape and n.endswith(".weight") and part.role
    ]
    if names and not model.is_adapter and not any(entries[name].is_share for name in names):
        message = (
            f"{text.listed(names, 1)} {'are' if names[1:] else 'is'} empty. That usually comes "
            "from a model that was saved under ZeRO-3 or FSDP without gathering its weights."
        )
        yield Finding("missing", "warning", tuple(names), message)
