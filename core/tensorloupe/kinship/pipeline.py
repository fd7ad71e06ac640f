"""The steps of a survey, from the models to their relations."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tensorloupe.anatomy.names.parts import part_of
from tensorloupe.comparison import pipeline
from tensorloupe.comparison.by_name.first_pairing import first_pairing
from tensorloupe.comparison.pairs.importance import Importance
from tensorloupe.comparison.pairs.pairing import Pairing
from tensorloupe.comparison.pairs.stocks import Stock
from tensorloupe.engine.cache.recall import in_one_go
from tensorloupe.engine.job import Job
from tensorloupe.kinship.mixtures import mixtures_for
from tensorloupe.kinship.recipes import recipes_among
from tensorloupe.kinship.relations import relation_of
from tensorloupe.kinship.restacking import copied_layers
from tensorloupe.kinship.result import Member, Survey
from tensorloupe.kinship.slots import paired, slots_of, weights_of
from tensorloupe.kinship.sums import Losses, Sums, measured
from tensorloupe.system.errors import Error
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Finding, gravest_first
from tensorloupe.tensor.snapshot import Snapshot, Trait

MOST_MODELS = 64
_MISPLACED = 0.7
_ONLY_IN_PART = "It equals the base in what both have, but one has weights that the other lacks."


class Unopened(NamedTuple):
    name: str
    reason: str


@in_one_go()
def survey(
    base: Snapshot, others: Sequence[Snapshot | Unopened], importance: Importance | None, job: Job
) -> Survey:
    opened = {n: each for n, each in enumerate(others, 1) if isinstance(each, Snapshot)}
    if not opened:
        raise Error(" ".join(each.reason for each in others if isinstance(each, Unopened)))
    pairings = {number: paired(base, other, job) for number, other in opened.items()}
    first = next(iter(pairings.values()))
    if any(pairing.base == 1 for pairing in pairings.values()):
        raise Error(f"{base.name} is an adapter. Give its base model first.")
    slots = slots_of(pairings, importance)
    if importance and all(slot.importance is None for slot in slots):
        raise importance.refusal()
    sums, losses = measured(slots, 1 + len(others), importance, job)
    size = sum(weight.array.size for weight in weights_of(first.stock_a))
    members = [Member(base.name, base, "base")]
    for number, other in enumerate(others, 1):
        if isinstance(other, Unopened):
            members.append(Member(other.name, None, None, other.reason))
        else:
            members.append(_member(other, pairings[number], sums, number, size, losses, job))

    stocks = {0: first.stock_a} | {n: pairing.stock_b for n, pairing in pairings.items()}
    suspects = [n for n in pairings if _may_be_restacked(sums, n, stocks[0], stocks[n])]
    for number, origins in copied_layers(stocks, suspects, job).items():
        members[number] = replace(
            members[number], relation="merged", reason="", layers_from=origins
        )
    tuned = [n for n, each in enumerate(members) if each.relation == "tuned"]
    # Recipes hold over the weights that all have, so a fragment would spoil the others'.
    tuned = [n for n in tuned if _shared(sums, n) > size / 2 and not members[n].reason]
    recipes = recipes_among(sums, tuned, job)
    for recipe in recipes:
        member = members[recipe.model]
        members[recipe.model] = (
            replace(member, copy_of=recipe.parents[0])
            if recipe.is_copy
            else replace(member, relation="merged")
        )

    findings = list(_findings(members, sums, losses, size))
    trouble = [each.reason for each in others if isinstance(each, Unopened)]
    trouble += (sentence for each in (base, *opened.values()) for sentence in each.damage)
    trouble += (why for lost in losses.values() for _, why in lost[:1] if why and not trouble)
    merges = tuple(recipe for recipe in recipes if not recipe.is_copy)
    files = [n for n, each in opened.items() if Trait.GGUF in each.traits]
    files = [n for n in files if importance and members[n].relation == "quantized"]
    return Survey(
        tuple(members),
        sums,
        merges,
        gravest_first(findings),
        tuple(trouble),
        importance is not None,
        tuple(mixtures_for(sums, files)),
    )


def _member(
    snapshot: Snapshot,
    pairing: Pairing,
    sums: Sums,
    number: int,
    size: int,
    losses: Losses,
    job: Job,
) -> Member:
    own = sum(weight.array.size for weight in weights_of(pairing.stock_b))
    least = size if snapshot.damage or pairing.base == 0 else min(size, own) or size
    relation, reason = relation_of(sums, number, least, job)
    obstacles = [m.obstacle for m in pairing.matches if m.obstacle]
    obstacles += (f"In it, {weight.obstacle}" for weight in pairing.undecoded(1))
    obstacles += snapshot.damage
    if lost := losses.get(number, []) + losses.get(0, []):
        obstacles.append(lost[0][1] or f"{lost[0][0]} is not finite.")
    # What could not be read may hold the change, or all that the two have in common.
    if obstacles and relation != "tuned":
        return Member(snapshot.name, snapshot, None, f"Not all could be compared. {obstacles[0]}")
    if relation == "same" and _shared(sums, number) < max(size, own):
        # What only one has may be a tied head that was saved twice, which `diff` knows.
        full = pipeline.compare(first_pairing(pairing.stock_a.snapshot, snapshot), None, job)
        is_resized = any(slot.rows for slot in sums.slots if number in slot.held)
        is_uneven = is_resized or full.pairing.unexcused(0) or full.pairing.unexcused(1)
        if is_uneven and full.verdict == "different":
            relation, reason = "tuned", _ONLY_IN_PART
    return Member(snapshot.name, snapshot, relation, reason)


def _shared(sums: Sums, number: int) -> float:
    return float(sums.sizes[sums.has[:, 0] & sums.has[:, number]].sum())


def _may_be_restacked(sums: Sums, number: int, base: Stock, own: Stock) -> bool:
    def layers(stock: Stock) -> set[int | None]:
        return {part_of(w.name, stock.snapshot.entries[w.name]).layer for w in weights_of(stock)}

    errors = sums.errors()[:, number]
    is_layered = np.array([slot.part.layer is not None for slot in sums.slots], bool)
    is_misplaced = bool((errors[is_layered] > _MISPLACED).any())
    return is_misplaced or (not own.model.is_adapter and layers(base) != layers(own))


def _findings(
    members: Sequence[Member], sums: Sums, losses: Losses, size: int
) -> Iterator[Finding]:
    for number, member in enumerate(members):
        if member.snapshot is None:
            yield Finding("unreadable", "warning", (), member.reason)
            continue
        own = (each for each in member.snapshot.findings if each.severity != "info")
        yield from (replace(each, message=f"{member.source}: {each.message}") for each in own)
        if names := tuple(name for name, why in losses.get(number, ()) if not why):
            message = f"{member.source} has NaN or Inf in {text.listed(names, 3)}, left out here."
            yield Finding("nan", "critical", names, message)
        if number and member.relation != "unrelated" and (shared := _shared(sums, number)) < size:
            message = (
                f"{member.source} is compared on {text.percent(shared / size)} of the base's "
                "values. The rest it lacks, has in other shapes, or could not be read."
            )
            yield Finding("left_out", "info", (), message)
        elif member.relation == "unrelated":
            yield Finding("unrelated", "info", (), f"{member.source}: {member.reason}")
