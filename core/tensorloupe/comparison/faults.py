"""The rules about a whole comparison: what sets a tensor apart from its like, or from its target.

A new rule is one function, named in `_RULES`. Each yields findings that name A's tensor.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from tensorloupe.comparison import conventions
from tensorloupe.comparison.naming import layer_of, leaf_of, numbers_of, role_of
from tensorloupe.comparison.pairing import Match, Pairing
from tensorloupe.comparison.pairs import Pair
from tensorloupe.tensor import text
from tensorloupe.tensor.findings import Finding

SAME = ("identical", "rounding", "close")


@dataclass(frozen=True)
class Evidence:
    first: Pairing
    """What the names said."""
    pairing: Pairing
    pairs: Sequence[Pair]

    @cached_property
    def roles(self) -> dict[str, list[Pair]]:
        roles = defaultdict(list)
        for pair in self.pairs:
            roles[role_of(pair.match.a)].append(pair)
        return roles

    @cached_property
    def is_conversion(self) -> bool:
        """Whether most tensors are the same on both sides. If not, B may have been trained."""
        return 2 * sum(pair.status in SAME for pair in self.pairs) > len(self.pairs)

    def tally(
        self, has: Callable[[Match], object], key: Callable[[Match], Hashable]
    ) -> Counter[tuple[Hashable, bool]]:
        return Counter((key(pair.match), bool(has(pair.match))) for pair in self.pairs)


def faults_of(evidence: Evidence) -> list[Finding]:
    return [finding for rule in _RULES for finding in rule(evidence)]


def _critical(kind: str, name: str, message: str) -> Finding:
    return Finding(kind, "critical", (name,), message)


def _swapped(evidence: Evidence) -> Iterator[Finding]:
    """A's values stand under a name that belongs to another tensor."""
    moved = [
        pair.match for pair in evidence.pairs if pair.match.how == "value" and pair.status in SAME
    ]
    if not moved:
        return
    owners = {match.b: match.a for match in evidence.first.matches}
    owners |= _agreed(conventions.names_from_graph(evidence.pairing.stock_b), moved)
    owners |= _by_numbers(moved, evidence)
    for match in moved:
        owner = owners.get(match.b, match.a)
        if (
            owner != match.a
            and owner in evidence.pairing.a.entries
            and not match.step("slice", "index")
        ):
            message = (
                f"{match.a} was swapped: B holds its values as {match.b}, the place of {owner}."
            )
            yield _critical("swapped", match.a, message)


def _agreed(owners: dict[str, str], matches: Sequence[Match]) -> dict[str, str]:
    """A guess at who owns each of B's names counts only if it is right for most."""
    guessed = [match for match in matches if match.b in owners]
    return owners if 2 * sum(owners[m.b] == m.a for m in guessed) > len(guessed) else {}


def _by_numbers(moved: Sequence[Match], evidence: Evidence) -> dict[str, str]:
    """Where renamed layers keep their numbers, the owner that the other layers' names imply."""
    examples: dict[str, Counter[str]] = defaultdict(Counter)
    names = {}
    for match in moved:
        if numbers_of(match.b) and len(numbers_of(match.a)) == len(numbers_of(match.b)):
            examples[role_of(match.b)][role_of(match.a)] += 1
            names[role_of(match.a), *numbers_of(match.a)] = match.a
    owners = {}
    for match in moved:
        if roles := examples.get(role_of(match.b)):
            usual, count = roles.most_common(1)[0]
            owner = names.get((usual, *numbers_of(match.b)))
            if owner and 2 * count > roles.total():
                owners[match.b] = owner
    return _agreed(owners, moved)


def _transposition(evidence: Evidence) -> Iterator[Finding]:
    def turned(match: Match) -> object:
        return match.step("transpose")

    if not any(turned(pair.match) for pair in evidence.pairs):
        return

    def kind(match: Match) -> Hashable:
        """What B's own naming says the tensor is, such as a `kernel`, where it says anything."""
        leaf, rank = leaf_of(match.b), len(match.left.shape)
        if leaf == leaf_of(match.a):
            return None
        what = role_of(match.b if leaf.isdecimal() else leaf)
        return (
            what.replace("_#", ""),
            rank,
            conventions.consumer_of(evidence.pairing.stock_b, match.b),
        )

    told = [pair for pair in evidence.pairs if _shows_layout(pair)]
    shown = Evidence(evidence.first, evidence.pairing, told)
    by_role, by_kind = shown.tally(turned, _role), shown.tally(turned, kind)
    in_all = shown.tally(turned, lambda match: None)
    for match in (pair.match for pair in told):
        role, own = _role(match), bool(turned(match))
        like, unlike = by_role[role, own], by_role[role, not own]
        is_square = len(match.left.shape) == 2 and len(set(match.left.shape)) == 1
        everywhere = in_all[None, not own] >= 3 * in_all[None, own]
        odd = unlike > like or (unlike == like and everywhere)
        if is_square and not own and not unlike and kind(match) is not None:
            odd = by_kind[kind(match), True] >= 2 * by_kind[kind(match), False]
        elif is_square and own and not unlike and match.how == "name":
            odd = like == 1 and everywhere
        if odd and own:
            yield _critical(
                "transposed",
                match.a,
                f"{match.a} is transposed in B, but the tensors like it are not.",
            )
        elif odd:
            yield _critical(
                "untransposed",
                match.a,
                f"{match.a} was left untransposed in {match.b}, while its like are transposed.",
            )


def _role(match: Match) -> Hashable:
    return role_of(match.a), len(match.left.shape)


def _shows_layout(pair: Pair) -> bool:
    """A vector, a constant or an unrelated tensor fits any layout as well as another."""
    match, difference = pair.match, pair.difference
    is_matrix = sum(length > 1 for length in match.left.shape) > 1
    return (
        is_matrix
        and match.how not in ("rule", "order")
        and bool(difference and (difference.cosine or 0) > 0.5)
    )


def _against_convention(evidence: Evidence) -> Iterator[Finding]:
    stocks = evidence.pairing.stock_a, evidence.pairing.stock_b
    target = conventions.architecture(stocks[0].snapshot) or conventions.architecture(
        stocks[1].snapshot
    )
    reordered = [pair for pair in evidence.pairs if pair.match.step("rotary")]
    by_role = evidence.tally(lambda match: match.step("rotary"), _role) if reordered else Counter()
    for pair in evidence.pairs if target or reordered else ():
        match, cosine = pair.match, pair.difference and pair.difference.cosine
        if match.how == "rule" or (cosine or 0) < 0.8:
            continue
        expected, rotary = (
            conventions.expected_steps(*stocks, match.a, match.b),
            match.step("rotary"),
        )
        if "rotary" in expected and expected["rotary"] != rotary:
            seen = (
                "are not reordered"
                if rotary is None
                else f"are reordered for {rotary.get('heads')} heads"
            )
            wanted = expected["rotary"]
            needs = (
                f"them reordered for {wanted.get('heads')} heads" if wanted else "them as they are"
            )
            yield _critical(
                "rotary",
                match.a,
                f"The rows of {match.a} {seen} in {match.b}, "
                f"but llama.cpp's {target} needs {needs}.",
            )
        elif (
            not expected and by_role[_role(match), not rotary] > by_role[_role(match), bool(rotary)]
        ):
            seen = "are reordered" if rotary else "lack the rotary reordering"
            yield _critical(
                "rotary",
                match.a,
                f"The rows of {match.a} {seen} in {match.b}, unlike those of the other layers.",
            )
        elif "offset" in expected and not match.step("offset") and pair.status in SAME:
            yield _critical(
                "offset",
                match.a,
                f"{match.b} lacks the 1 that llama.cpp's {target} needs added to {match.a}.",
            )


def _scaled(evidence: Evidence) -> Iterator[Finding]:
    alike: dict[Hashable, list[str]] = defaultdict(list)
    for pair in evidence.pairs:
        for step in pair.match.transforms:
            if step.get("undone") is False:
                alike[role_of(pair.match.a), step].append(pair.match.a)
    for pair in evidence.pairs if alike else ():
        for step in (step for step in pair.match.transforms if step.get("undone") is False):
            name, role = pair.match.a, role_of(pair.match.a)
            what = (
                f"scaled by {step.get('factor'):g}"
                if step.kind == "scale"
                else f"offset by {step.get('value'):g}"
            )
            group = alike[role, step]
            # Weight decay alone scales a tensor, so in a trained model this is no sign.
            if evidence.is_conversion and (
                len(group) == 1 or 2 * len(group) <= len(evidence.roles[role])
            ):
                yield _critical(
                    step.kind, name, f"{name} is {what} in B, unlike the tensors around it."
                )
            elif name == group[0]:
                subject = name if len(group) == 1 else f"Each of {len(group):,} tensors {role}"
                yield Finding(
                    step.kind,
                    "warning" if evidence.is_conversion else "info",
                    tuple(group),
                    f"{subject} is {what} in B.",
                )


def _missing(evidence: Evidence) -> Iterator[Finding]:
    absent = evidence.pairing.unexcused(0)
    if not absent:
        return

    def place(name: str) -> tuple[str, str]:
        layer = layer_of(name)
        return role_of(layer), name[len(layer) :]

    pairing = evidence.pairing
    unexplained = {pairing.stock_b.weights[name].array.size for name in pairing.unexcused(1)}
    paired = dict.fromkeys(pair.match.a for pair in evidence.pairs)
    kept, lost = (Counter(map(layer_of, names)) for names in (paired, absent))
    present, lacking = (Counter(map(place, names)) for names in (paired, absent))
    for name in absent:
        # A whole layer that is gone was pruned; one tensor gone from a layer was lost.
        layer, count = layer_of(name), present[place(name)]
        if pairing.stock_a.weights[name].array.size in unexplained and not evidence.is_conversion:
            continue  # It may be there, under a name and with values that did not give it away.
        if layer and kept[layer] >= lost[layer] and count >= lacking[place(name)]:
            others = text.counted(count, "other layer has it", "other layers have it")
            yield _critical("missing", name, f"{name} is missing from B, although {others}.")


def _ambiguous(evidence: Evidence) -> Iterator[Finding]:
    if names := tuple(pair.match.a for pair in evidence.pairs if pair.match.how == "order"):
        message = (
            f"Neither values nor neighbours tell {text.counted(len(names), 'tensor')} from equal "
            f"ones, such as {names[0]}. They are paired in the order of their names."
        )
        yield Finding("ambiguous", "info", names, message)


_RULES = (_swapped, _transposition, _against_convention, _scaled, _missing, _ambiguous)
