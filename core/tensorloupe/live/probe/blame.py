"""From where a non-finite value was first seen to what produced it, in words."""

from collections.abc import Mapping
from typing import NamedTuple

from tensorloupe.anatomy.names.regimes import ACTIVATIONS, GRADIENTS
from tensorloupe.live.probe.modules import ROOT, Modules, owner_of
from tensorloupe.live.probe.tensors import Flaw, Sweep, has_other_ranks
from tensorloupe.live.probe.trail import Origin, Sighting
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Facts, Finding, Phrase, stated

_WORDS = {"nan": "NaN", "inf": "Inf", "-inf": "−Inf"}
_CAUSES = {
    "nan": "NaN usually comes from an overflow as in exp, from 0/0, or from the log or root of a "
    "negative number.",
    "inf": "Inf usually comes from an overflow, often in float16, or from a division by zero.",
    "-inf": "That usually comes from the log of zero, or from an overflow.",
}


class Fault(NamedTuple):
    finding: Finding
    module: str | None
    """The one whose parameters belong to the evidence."""
    sighting: Sighting | None = None


def of_forward(sighting: Sighting, step: int, modules: Modules) -> Fault:
    site, flaw = sighting.site, sighting.flaw
    when = ", in the forward pass of step ", step
    for each in (*sighting.layers, *([site.module] if site.kind == "output" else [])):
        flaws = Sweep(modules.owned_by(each)).flaws()
        for name in (name for name in flaws if name in modules.parameters or flaws[name] == "nan"):
            facts = _produced(each, flaw, when).followed_by(
                f"Its {name} held {_WORDS[flaws[name]]} already, which did not come from a "
                "watched update."
            )
            return _fault(flaw, (ACTIVATIONS + each, name), facts, step, each, sighting)

    # From finite values a stock layer makes Inf at worst, so NaN came to it from its caller.
    is_own = site.kind == "output" and not (sighting.is_stock and flaw == "nan")
    module = site.module if is_own else site.origin.scope
    if module is None or (site.kind == "input" and site.module == ROOT):
        taker = "the model" if site.module == ROOT else site.module
        facts = Facts((f"The input of {taker} held the first {_WORDS[flaw]}", *when)).followed_by(
            "That usually comes from the data or its preprocessing."
        )
        return _fault(flaw, (ACTIVATIONS + site.module,), facts, step, None, sighting)
    place = "" if is_own else f"It was there by the call of {site.module}. "
    facts = _produced(module, flaw, when).followed_by(f"{place}{_CAUSES[flaw]}{_doubt(sighting)}")
    return _fault(flaw, (ACTIVATIONS + module,), facts, step, module, sighting)


def of_backward(sighting: Sighting, step: int) -> Fault:
    site, flaw = sighting.site, sighting.flaw
    origin = site.origin
    when = ", in the backward pass of step ", step
    whose = f"the output of {_named(origin.maker or site.module)}"
    if origin.maker is None:
        whose = f"an input of {_named(site.module)}"
    if not (modules := _users(origin)):
        seen = f"The loss produced the first {_WORDS[flaw]}, outside the model", *when
        facts = Facts(seen).followed_by(f"The gradient of {whose} held it already. {_CAUSES[flaw]}")
        return _fault(flaw, (ACTIVATIONS + site.module,), facts, step, None, sighting)
    facts = _produced(" or ".join(modules), flaw, when).followed_by(
        f"It is in the gradient of {whose}. That usually comes from a root, a norm or a log at "
        "zero, a branch that torch.where hides, or an overflow as in exp."
    )
    series = tuple(ACTIVATIONS + module for module in modules)
    return _fault(flaw, series, facts, step, modules[0], sighting)


def _users(origin: Origin) -> list[str]:
    """The innermost modules that took a tensor, and so made its gradient."""
    if not (users := list(dict.fromkeys(origin.users))):
        return [origin.scope] if origin.scope else []
    inner = [u for u in users if u != ROOT and not any(v.startswith(f"{u}.") for v in users)]
    return inner[-3:] or [ROOT]


def of_gradients(flaws: Mapping[str, Flaw], step: int, *, is_followed: bool = True) -> Fault:
    """For parameters' gradients, where no activation's gradient was seen to be at fault."""
    name = list(flaws)[-1]  # The backward pass comes to it first.
    module, flaw = owner_of(name), flaws[name]
    seen = f"It is in the gradient of {name}{_more(flaws)}."
    if is_followed and not has_other_ranks():
        facts = _produced(module, flaw, (", in the backward pass of step ", step)).followed_by(seen)
    else:
        cause = "It arose in code that cannot be seen into, such as a compiled model."
        if is_followed:
            cause = "This rank's activations were finite, so it usually comes from another rank."
        held = f"The gradients held the first {_WORDS[flaw]}, at step ", step
        facts = Facts(held).followed_by(f"{seen} {cause}")
    return _fault(flaw, (GRADIENTS + name,), facts, step, module)


def of_late_gradients(flaws: Mapping[str, Flaw], step: int) -> Fault:
    name, flaw = next(iter(flaws.items()))
    seen = f"The gradients held the first {_WORDS[flaw]} by the update of step ", step
    facts = Facts(seen).followed_by(
        f"It is in the gradient of {name}{_more(flaws)}, though the activations' were finite. That "
        "usually comes from clipping, or from other code that changes gradients."
    )
    return _fault(flaw, (GRADIENTS + name,), facts, step, owner_of(name))


def of_update(flaws: Mapping[str, Flaw], step: int) -> Fault:
    name, flaw = next(iter(flaws.items()))
    seen = f"The optimizer produced the first {_WORDS[flaw]}, in the update of step ", step
    facts = Facts(seen).followed_by(
        f"It is in {name}{_more(flaws)}, though every gradient was finite. That usually comes from "
        "the learning rate, a damaged state, or an epsilon that is zero in float16."
    )
    return _fault(flaw, (name,), facts, step, owner_of(name))


def of_skip(step: int) -> Fault:
    seen = "DeepSpeed found NaN or Inf in the gradients, and skipped the update of step ", step
    cause = "a gradient whose norm overflows"
    if has_other_ranks():
        cause = f"another rank, or from {cause}"
    facts = Facts(seen).followed_by(f"None was seen here, so it usually comes from {cause}.")
    return _fault("nan", (ACTIVATIONS + ROOT,), facts, step, None)


def of_shared_update(flaws: Mapping[str, Flaw], step: int) -> Fault:
    """For weights whose gradients this rank has not seen."""
    name, flaw = next(iter(flaws.items()))
    seen = f"The weights held the first {_WORDS[flaw]} after the update of step ", step
    facts = Facts(seen).followed_by(
        f"It is in {name}{_more(flaws)}. This rank's share of the gradients was finite, so it "
        "usually comes from another rank."
    )
    return _fault(flaw, (name,), facts, step, owner_of(name))


def _fault(
    flaw: Flaw,
    series: tuple[str, ...],
    facts: Facts,
    step: int,
    module: str | None,
    sighting: Sighting | None = None,
) -> Fault:
    finding = stated("nan" if flaw == "nan" else "inf", "critical", series, facts, step)
    return Fault(finding, module, sighting)


def _produced(module: str, flaw: Flaw, when: Phrase) -> Facts:
    seen = f"{'The model' if module == ROOT else module} produced the first {_WORDS[flaw]}"
    return Facts((seen, *when), starts_with_name=module != ROOT)


def _named(module: str) -> str:
    return "the model" if module == ROOT else module


def _more(flaws: Mapping[str, Flaw]) -> str:
    return f" and {text.counted(len(flaws) - 1, 'other')}" if len(flaws) > 1 else ""


def _doubt(sighting: Sighting) -> str:
    is_single = sighting.is_stock or not sighting.layers or sighting.flaw == "nan"
    return "" if is_single else " On a GPU, that includes the stock layers just before."
