"""An adapter on its base: as the weights that it changes, or as the whole merged model."""

from dataclasses import replace
from typing import NamedTuple

from tensorloupe.anatomy.adapters.arrays import FLOAT64, Merged, Unmerged
from tensorloupe.anatomy.adapters.plan import Plan, lacks_only_the_layer, plan_of
from tensorloupe.anatomy.adapters.targets import HEAD, Targets
from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.weight import Weight
from tensorloupe.engine.cache.origins import derived
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.derived import Derived
from tensorloupe.tensor.dtypes import as_reals
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Entry, Plain, Snapshot, Trait

_KEEPS_TIE = "adapter.ensure_weight_tying"
_OTHER_TASKS = ("SEQ_CLS", "TOKEN_CLS", "QUESTION_ANS")
_LANGUAGE_HEADS = ("lm_head.", "cls.", "embed_out.", "vocab_")
"""A model that is loaded for another task, with the adapter's head, has none of these."""


class Applied(NamedTuple):
    model: Model
    """The adapter, with an entry for each further weight that one of its tensors changes."""
    weights: dict[str, Weight]
    """In place of each module's tensors, what they make, with the base's plain name."""
    unloaded: list[str]


def applied(adapter: Model, base: Model) -> Applied:
    """What cannot be merged with certainty gets an obstacle."""
    targets, stored = Targets(base.tensors, base.settings), adapter.stored
    plan, entries = plan_of(adapter.snapshot, targets), dict(adapter.snapshot.entries)
    weights = {
        own: replace(stored[own], plain_name=name, obstacle=plan.obstacle)
        for name, own in plan.saved.items()
        if name not in plan.edits and not (name == HEAD and targets.tied in plan.edits)
    }
    for name, edits in plan.edits.items():
        weight = start = _weight_before(name, plan, adapter, targets)
        for edit in edits:
            weight = replace(weight, array=Merged(weight, edit.change, FLOAT64))
        parts = [part for edit in edits for part in edit.module.parts.values()]
        parts += [plan.saved[name]] if name in plan.saved else []
        own = edits[0].module.name
        if own in weights:
            entries[own := f"{own} ({name})"] = entries[edits[0].module.name]
        steps = tuple(edit.change.step for edit in edits)
        origin = derived((steps, name), start.origin, *(stored[part].origin for part in parts))
        # With the base's stored type, an update of zero leaves the pair identical.
        array = Derived(lambda _, x: as_reals(x), FLOAT64, start.array, weight.array)
        companions = tuple(part for part in parts if part != own)
        weights[own] = Weight(own, name, array, None, steps, companions, origin=origin)
    taken = {weight.plain_name for weight in weights.values() if weight.made_by}
    for module, target, why in plan.refused:
        weights.pop(plan.saved.get(target or "", ""), None)
        name = target if target and target not in taken else module.name
        rest = tuple(part for part in module.parts.values() if part != module.name)
        own_weight = stored[module.name]
        weights[module.name] = replace(own_weight, plain_name=name, companions=rest, obstacle=why)
    findings = (*adapter.snapshot.findings, *plan.findings)
    snapshot = replace(adapter.snapshot, entries=entries, findings=findings)
    if not entries:
        snapshot = replace(snapshot, damage=snapshot.damage or (plan.findings[0].message,))
    return Applied(Model(snapshot), weights, plan.unloaded)


def _weight_before(name: str, plan: Plan, adapter: Model, targets: Targets) -> Weight:
    return adapter.stored[plan.saved[name]] if name in plan.saved else targets.weights[name]


def merged(name: str, base: Snapshot, adapter: Snapshot) -> Snapshot:
    """`BASE+ADAPTER`, which owns the files of both. Its merged weights are float32."""
    model, own = Model(base), Model(adapter)
    if not own.is_adapter or model.is_adapter:
        wrong = (
            f"{base.name} is an adapter" if model.is_adapter else f"{adapter.name} is no adapter"
        )
        raise Error(f"{name} is not a base model and then an adapter: {wrong}.")
    targets = Targets(model.tensors, model.settings)
    plan = plan_of(adapter, targets)
    made, findings = _made(name, plan, own, targets)
    entries = dict[str, Entry]()
    replaced = {w.name: w for plain, w in targets.weights.items() if plain in made}
    parts = {part for weight in replaced.values() for part in weight.companions}
    is_new = not made.keys() <= targets.weights.keys()
    has_other_head = is_new and adapter.metadata.get("adapter.task_type") in _OTHER_TASKS
    if has_other_head:
        parts |= {key for key in base.entries if key.startswith(_LANGUAGE_HEADS)}
    for key, entry in base.entries.items():
        if weight := replaced.get(key):
            new = made.pop(weight.plain_name)
            entries[weight.plain_name] = replace(new, file=entry.file, feeds=entry.feeds)
        elif key not in parts:
            entries[key] = entry
    entries |= made
    # The options are part of what a cached result depends on.
    metadata = {
        f"merged.{k}" if k.startswith("merged.") else k: v for k, v in base.metadata.items()
    }
    metadata |= {f"merged.{k}": v for k, v in adapter.metadata.items() if v is not None}
    if has_other_head:
        metadata.pop("config.architectures", None)
    findings += (replace(each, tensors=()) for each in (*adapter.findings, *plan.findings))
    return replace(
        base,
        name=name,
        entries=entries,
        metadata=metadata | _resettings(entries, targets),
        findings=(*_about(entries, base.findings), *findings),
        damage=base.damage + adapter.damage,
        files=base.files + adapter.files,
        alternatives=(),
        traits=base.traits | (adapter.traits & Trait.ZIPPED),
    )


def _made(
    source: str, plan: Plan, adapter: Model, targets: Targets
) -> tuple[dict[str, Entry], list[Finding]]:
    """The entries that are not the base's own, by their plain names."""
    dropped = [m for m, _, why in plan.refused if lacks_only_the_layer(m, why, targets)]
    lost = [(name, why) for module, name, why in plan.refused if module not in dropped]
    obstacle = plan.obstacle or next((why for name, why in lost if name is None), "")
    unknown = dict.fromkeys(targets.weights, obstacle) if obstacle else {n: w for n, w in lost if n}
    made = {} if obstacle else _merged_entries(plan, adapter, targets)
    for name, why in unknown.items():
        made[name] = Entry(Unmerged(targets.weights[name].array, source, why))
    findings = []
    if dropped:
        message = (
            f"The adapter has factors for layers that the base model lacks, such as "
            f"{dropped[0].path}. They are left out, as PEFT leaves them out."
        )
        findings.append(Finding("adapter", "warning", (), message))
    return made, findings


def _merged_entries(plan: Plan, adapter: Model, targets: Targets) -> dict[str, Entry]:
    stored, tied = adapter.snapshot.entries, targets.tied
    made = {name: replace(stored[own], note="from the adapter") for name, own in plan.saved.items()}
    for name, edits in plan.edits.items():
        weight = _weight_before(name, plan, adapter, targets)
        for edit in edits:
            array = Merged(weight, edit.change)
            weight = replace(weight, array=array, allowance=array.allowance)
        made[name] = Entry(weight.array, note="merged")
    # A module that is trained in full is a copy, which ends the tie. A saved base layer is not.
    if tied and not _is_copied(plan, HEAD, adapter):
        made.pop(HEAD, None)
        if _is_copied(plan, tied, adapter) and not adapter.snapshot.metadata.get(_KEEPS_TIE):
            made[HEAD] = Entry(targets.weights[tied].array, note="no longer tied")
    return made


def _is_copied(plan: Plan, name: str, adapter: Model) -> bool:
    modules = adapter.snapshot.metadata.get("adapter.modules_to_save")
    if name not in plan.saved or not isinstance(modules, list):
        return False
    return any(name.removesuffix(".weight").endswith(str(each)) for each in modules)


def _resettings(entries: dict[str, Entry], targets: Targets) -> dict[str, Plain]:
    """What the base's config must say of a head of its own, or of added tokens."""
    changed: dict[str, Plain] = {}
    if targets.tied and HEAD in entries and not targets.settings.architecture:
        changed["config.tie_word_embeddings"] = False
    name = targets.tied or HEAD
    if name in entries and name in targets.weights and (rows := entries[name].array.shape[:1]):
        before = targets.weights[name].array.shape[:1]
        if rows != before == (targets.settings["vocab_size"],):
            changed["config.vocab_size"] = rows[0]
    return changed


def _about(entries: dict[str, Entry], findings: tuple[Finding, ...]) -> list[Finding]:
    """Without the codes that were merged away."""
    kept = [replace(f, tensors=tuple(n for n in f.tensors if n in entries)) for f in findings]
    return [new for new, old in zip(kept, findings, strict=True) if new.tensors or not old.tensors]
