"""What loading an adapter does to each weight of a base. Only headers and alphas are read."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

from tensorloupe.anatomy.adapters import experts
from tensorloupe.anatomy.adapters.arrays import Change
from tensorloupe.anatomy.adapters.factors import Module, modules_of, plain_name
from tensorloupe.anatomy.adapters.flaws import Flaw, flaws_of, is_loaded, site_of
from tensorloupe.anatomy.adapters.methods.site import Misfit, Refused, Site, fit
from tensorloupe.anatomy.adapters.methods.table import method_at, unknown_method
from tensorloupe.anatomy.adapters.options import AllOptions
from tensorloupe.anatomy.adapters.targets import HEAD, Targets
from tensorloupe.anatomy.names.patterns import pattern_of
from tensorloupe.anatomy.settings.settings import Settings
from tensorloupe.anatomy.settings.values import is_set
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.arrays.views import reshape, transpose
from tensorloupe.tensor.dtypes import Kind, kind_of
from tensorloupe.tensor.findings import Finding
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe.tensor.text import counted

_LACKING = "the adapter has factors for modules that the base model lacks."
_OTHER_FORMAT = "the adapter is not in the base model's format, which orders some rows otherwise."


class Edit(NamedTuple):
    module: Module
    change: Change


@dataclass
class Plan:
    """The base's weights go by their plain names."""

    saved: dict[str, str] = field(default_factory=dict)
    """For a weight that is replaced whole, or is new, the adapter's tensor."""
    edits: dict[str, list[Edit]] = field(default_factory=lambda: defaultdict(list))
    """What is done to each weight after that."""
    refused: list[tuple[Module, str | None, str]] = field(default_factory=list)
    """The modules that are not merged, each with its weight if that is known, and why."""
    unloaded: list[str] = field(default_factory=list)
    """The adapter's tensors that a loader would pass over."""
    obstacle: str = ""
    """Why nothing can be merged."""
    findings: list[Finding] = field(default_factory=list)


def plan_of(adapter: Snapshot, targets: Targets) -> Plan:
    modules, options, flaws = modules_of(adapter), AllOptions(adapter), list(flaws_of(adapter))
    plan = Plan(findings=[flaw.finding for flaw in flaws if not (flaw.is_fatal and flaw.tensors)])
    plan.obstacle = next(_obstacles(adapter, targets, modules, options, flaws), "")
    used = {name for module in modules for name in module.parts.values()}
    is_gguf = bool(Settings(adapter).architecture)
    for name in (name for name in adapter.entries if name not in used):
        if is_gguf or ".original_module." in name:  # llama.cpp loads nothing but factors.
            plan.unloaded.append(name)
        else:
            plan.saved[targets.find(plain_name(name)) or plain_name(name)] = name
    sites = [site_of(adapter, module, options) for module in modules]
    found = {site.module.name: _target(site, targets) for site in sites}
    present = {site.module.component for site in sites if found[site.module.name]}
    alike, elsewhere = defaultdict(list), []
    for site in sites:
        alike[site.key].append(site)
    for site in sites:
        module, weight = site.module, found[site.module.name]
        if plan.obstacle:
            plan.refused.append((module, weight, plan.obstacle))
        elif not is_loaded(module, site.options):
            plan.unloaded += module.parts.values()
        elif present and module.component not in present and targets.lacks(module.component):
            elsewhere.append(module)
        else:
            try:
                for target, change in list(_changes(site, weight, alike[site.key], targets, plan)):
                    plan.edits[target].append(Edit(module, change))
            except Refused as why:
                plan.refused.append((module, weight, str(why)))
    if elsewhere:
        names = tuple(name for module in elsewhere for name in module.parts.values())
        message = f"The adapter's part for {elsewhere[0].component} fits nothing in this base."
        plan.findings.append(Finding("adapter", "info", names, message))
        plan.unloaded += names
    if not plan.refused:
        plan.findings += _untrained(plan, sites, targets)
        plan.findings += _nested(sites, found, targets)
    return plan


def lacks_only_the_layer(module: Module, why: str, targets: Targets) -> bool:
    """If so, PEFT drops the module. Otherwise the base may have it under another name."""
    return why == _LACKING and targets.has_its_like(f"{module.path}.weight")


def _obstacles(
    adapter: Snapshot,
    targets: Targets,
    modules: list[Module],
    options: AllOptions,
    flaws: list[Flaw],
) -> Iterator[str]:
    yield from (flaw.clause for flaw in flaws if flaw.is_fatal)
    for method in filter(None, map(unknown_method, options.each)):
        yield f"the adapter is {method}, which is not applied."
    if len(labels := sorted({module.label for module in modules})) > 1:
        yield f"there are several adapters, such as “{labels[-1]}”, and none is known to be active."
    if modules and bool(Settings(adapter).architecture) != bool(targets.settings.architecture):
        yield _OTHER_FORMAT


def _target(site: Site, targets: Targets) -> str | None:
    module = site.module
    name = f"{module.path}.weight"
    found = targets.find(name, module.component)
    found = found or targets.find(f"{module.path}.in_proj_weight", module.component)
    # PEFT adds to the one tensor, so a tied embedding changes with its head.
    return found or (targets.tied if name == HEAD else None)


def _changes(
    site: Site, name: str | None, alike: list[Site], targets: Targets, plan: Plan
) -> Iterator[tuple[str, Change]]:
    method = method_at(site)
    if any(
        kind_of(site.array(r).dtype) is not Kind.FLOAT for r in {*site.module.parts} - {"alpha"}
    ):
        raise Refused("the adapter's factors are not floats.")
    if name is None:
        if not (stacks := experts.stacks_at(site, targets)):
            raise Refused(_LACKING)
        for piece, change in experts.on_stack(site, stacks, alike, targets):
            _array(site, piece, targets, plan)
            yield piece, change
        return
    if any(e.module.component != site.module.component for e in plan.edits.get(name, ())):
        raise Refused("the adapter's parts for two components both fit this base.")
    base = _array(site, name, targets, plan)
    if site.module.name.endswith("lora_b") and len(site.array("up").shape) == 3:
        fit(len(site.array("down").shape) == len(base.shape) == 3)
        change = experts.stacked(site, base.shape[0])
        fit(change.update is not None and change.update.shape == base.shape)
        yield name, change
        return
    if "weight" in site.options.parameters_in(site.key):
        site = replace(site, key=f"{site.key}.weight")
    site = replace(site, has_own_base=name in plan.saved)
    matrix = reshape(base, (base.shape[0], -1))
    known = True if site.module.is_embedding else targets.is_turned(name)
    turned = is_set(site.options["fan_in_fan_out"]) if known is None else known
    turn = partial(transpose, order=(1, 0))
    try:
        change = method.merge(site, turn(matrix) if turned else matrix)
    except Misfit:
        turned = not turned
        change = method.merge(site, turn(matrix) if turned else matrix)
    yield (
        name,
        (change.viewed(turn) if turned else change).viewed(partial(reshape, shape=base.shape)),
    )
    if change.bias:
        bias = f"{name.removesuffix('.weight')}.bias"
        if (
            bias in targets.weights
            and _array(site, bias, targets, plan, 1).size == matrix.shape[turned]
        ):
            yield bias, change.bias
        elif change.bias.update:
            raise Refused("the adapter has a bias for a module that has none to merge it into.")


def _array(site: Site, name: str, targets: Targets, plan: Plan, axes: int = 2) -> LazyArray:
    """The weight that the change is made to. An adapter may bring its own, as with a new token."""
    weight = targets.weights[name]
    array = site.adapter.entries[plan.saved[name]].array if name in plan.saved else weight.array
    if name not in plan.saved and weight.obstacle:
        raise Refused("the adapter is not applied to a weight that is not decoded.")
    if kind_of(array.dtype) is not Kind.FLOAT:
        raise Refused("the adapter is not applied to a weight that is not of floats.")
    fit(array.size > 0 and (len(array.shape) == 1 if axes == 1 else len(array.shape) >= axes))
    return array


def _nested(sites: list[Site], found: dict[str, str | None], targets: Targets) -> Iterator[Finding]:
    """A model that was trained inside another module. A file may itself lack the outermost name,
    and a model with vision is renamed as it loads, so those are left alone."""
    is_plain = targets.settings.model_type and not any("vis" in name for name in targets.weights)
    for site in sites[:1] if is_plain and sites and sites[0].options.kind else ():
        name, own = found[site.module.name] or "", f"{site.module.path}.weight"
        if name.startswith(("model.", "transformer.")) and own.endswith(f".{name}"):
            message = (
                f"The adapter's keys have the prefix “{own.removesuffix(name)}”, which the base's "
                "lack. It is merged here, but PEFT would load none of it into this base alone."
            )
            yield Finding("adapter", "warning", (), message)


def _untrained(plan: Plan, sites: list[Site], targets: Targets) -> Iterator[Finding]:
    """Layers that the config adapts, and that the adapter has nothing for."""
    edits = {pattern_of(name): (name, each[0].module) for name, each in plan.edits.items()}
    by_name = {site.module.name: site for site in sites}
    layers = targets.settings["num_hidden_layers"]
    missing = []
    for name in targets.weights:
        like, module = edits.get(pattern_of(name), ("", None))
        if module is None or name in plan.edits or like != f"{module.path}.weight":
            continue
        # Layers beyond the config's count predict further tokens, and are not loaded.
        number = next((int(part) for part in name.split(".") if part.isdecimal()), 0)
        is_used = not isinstance(layers, int) or number < layers
        if is_used and by_name[module.name].options.targets(name.removesuffix(".weight")):
            missing.append(name)
    if missing:
        message = (
            f"The adapter has no tensors for {counted(len(missing), 'module')} that its config "
            f"adapts, such as {missing[0]}. It is incomplete, or for a base with fewer layers."
        )
        yield Finding("adapter", "warning", (), message)
