"""Two adapters with equal factors are one only if their products are scaled and used alike."""

import math
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from tensorloupe.anatomy.adapters.factors import is_adapter, modules_of
from tensorloupe.anatomy.adapters.flaws import is_loaded, misranked, site_of
from tensorloupe.anatomy.adapters.methods.site import Refused, Site
from tensorloupe.anatomy.adapters.methods.starts import STARTS
from tensorloupe.anatomy.adapters.methods.table import method_at, unknown_method
from tensorloupe.anatomy.adapters.options import AllOptions
from tensorloupe.anatomy.settings.values import is_set
from tensorloupe.comparison.behaviour.changes import Change, Outcome, Unchecked
from tensorloupe.tensor.snapshot import Snapshot


def adapter_scales(a: Snapshot, b: Snapshot) -> Iterator[Outcome]:
    if (first := _sites(a)) and (second := _sites(b)):
        yield from _scales(first, second)
        yield from _loaded(first, second)
        if is_adapter(a) and is_adapter(b):
            yield from _methods(first, second)


def _sites(snapshot: Snapshot) -> list[Site]:
    options = AllOptions(snapshot)
    return [site_of(snapshot, module, options) for module in modules_of(snapshot)]


def _scale(site: Site) -> float | None:
    with suppress(Refused):
        if names := site.options.parameters_in(site.key):
            # Without the base, the factors of a stack do not tell their rank.
            site = replace(site, key=f"{site.key}.{min(names)}")
            return site.scale(site.options.number("r", "rank_pattern", site.key) or 0)
        scale = method_at(site).scale
        return scale(site) if scale else 1.0
    return None


def _scales(a: list[Site], b: list[Site]) -> Iterator[Outcome]:
    first, second = ({site.module.stem: _scale(site) for site in side} for side in (a, b))
    known = [[scale for scale in side.values() if scale is not None] for side in (first, second)]
    if bool(known[0]) != bool(known[1]):
        lacks = "B" if known[0] else "A"
        yield Unchecked(f"{lacks} gives no alpha, so the adapters' scales were not compared.")
    if first.keys() == second.keys():
        pairs = [(first[module], second[module]) for module in first]
    else:  # Another format has other names.
        pairs = (
            list(zip(*map(sorted, known), strict=True)) if len(known[0]) == len(known[1]) else []
        )
    for x, y in pairs:
        if x is not None and y is not None and not math.isclose(x, y, rel_tol=1e-6):
            message = (
                f"The adapter's scale, from its alpha and rank, is {y:g} in B, but {x:g} in A. "
                "Equal factors then change the base model by other amounts."
            )
            yield Change("setting", "scale of the adapter", f"{x:g}", f"{y:g}", message)
            break


def _loaded(a: list[Site], b: list[Site]) -> Iterator[Outcome]:
    left = [{s.module.path for s in side if not is_loaded(s.module, s.options)} for side in (a, b)]
    if left[0] != left[1]:
        mine, theirs = (
            f"{sum(site.module.path not in out for site in side):,} of {len(side):,}"
            for side, out in zip((a, b), left, strict=True)
        )
        message = (
            f"PEFT would load {theirs} modules of the adapter in B, and {mine} in A: only one of "
            f"them loads {min(left[0] ^ left[1])}. See the keys' prefix, and the config's "
            "target_modules, exclude_modules and layers_to_transform."
        )
        yield Change("setting", "modules that the adapter loads", mine, theirs, message)


def _methods(a: list[Site], b: list[Site]) -> Iterator[Outcome]:
    if all(side[0].options.given or _scale(side[0]) is not None for side in (a, b)):
        if (mine := _method(a[0])) != (theirs := _method(b[0])):
            message = f"The adapter is loaded as {theirs} in B, but as {mine} in A."
            yield Change("setting", "method of the adapter", mine, theirs, message)
        rows = [
            {k: v for k, v in side[0].options.given.items() if "token_indices" in k and v}
            for side in (a, b)
        ]
        if all(rows) and rows[0] != rows[1]:
            message = "The adapter's trainable tokens replace other rows in B than in A."
            yield Change("setting", "tokens that the adapter trains", "", "other rows", message)
    flaws = {name: flaw for name, side in (("A", a), ("B", b)) for flaw in misranked(side)}
    for name, flaw in flaws.items() if len(flaws) == 1 else ():
        yield Change("setting", "rank of the adapter", "", "", f"In {name}, {flaw.clause}")


def _method(site: Site) -> str:
    options = site.options
    if unknown := unknown_method(options):
        return unknown
    kind, start = options.kind, str(options["init_lora_weights"]).lower()
    with suppress(Refused):
        kind = kind or method_at(site).kind
    has_lengths = (
        is_set(options["use_dora"]) if options.given else site.has("lora_magnitude_vector")
    )
    name = "DoRA" if has_lengths else "plain LoRA" if kind in ("", "LORA") else kind
    return f"{name.removeprefix('plain ')} from “{start}”" if start in STARTS else name
