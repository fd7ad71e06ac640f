"""Two layers' tensors that a device's graph uses in each other's turn."""

from collections import defaultdict
from collections.abc import Iterator

from tensorloupe.anatomy.names.patterns import layer_of, pattern_of
from tensorloupe.comparison.faults.dossier import SAME, Dossier
from tensorloupe.comparison.pairs.pairing import Match
from tensorloupe.tensor.names import natural_key


def used_out_of_turn(dossier: Dossier) -> Iterator[tuple[Match, str]]:
    """Each with the tensor of A in whose place it is. A graph's tensors are listed as it uses
    them, and the layers' other tensors show whether it runs through them in order."""
    models = dossier.pairing.models
    side = int(models[1].is_for_device)
    if not models[side].is_for_device or models[1 - side].is_graph:
        return
    turns = {name: turn for turn, name in enumerate(models[side].snapshot.entries)}
    stacks: dict[str, dict[str, list[Match]]] = defaultdict(lambda: defaultdict(list))
    for match in (p.match for p in dossier.pairs if p.match.how == "value" and p.status in SAME):
        name = (match.a, match.b)[1 - side]
        if (layer := layer_of(name)) and not match.step("slice", "index"):
            stacks[pattern_of(layer)][name[len(layer) :]].append(match)
    for rows in stacks.values():
        orders = [
            (
                sorted(row, key=lambda m: turns[(m.a, m.b)[side]]),
                sorted(row, key=lambda m: natural_key((m.a, m.b)[1 - side])),
            )
            for row in rows.values()
            if len(row) > 1
        ]
        steady = [
            {layer_of((m.a, m.b)[1 - side]) for m in used}
            for used, named in orders
            if used == named
        ]
        for used, named in orders if 2 * len(steady) >= len(orders) else ():
            wrong = [(x, y) for x, y in zip(used, named, strict=True) if x is not y]
            layers = {layer_of((m.a, m.b)[1 - side]) for m, _ in wrong}
            is_exchange = len(wrong) == 2 and wrong[0][0].left.shape == wrong[0][1].left.shape
            if is_exchange and any(layers <= each for each in steady):
                yield from ((match, owner.a) for match, owner in wrong)
