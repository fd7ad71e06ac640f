"""Pairing by names: equal ones, and those equal but for a wrapper or a nesting."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from tensorloupe.anatomy.weight import Weight
from tensorloupe.tensor.names import split_name

Namesakes: TypeAlias = list[tuple[Weight, Weight]]

_WRAPPERS = frozenset(
    (
        "module",
        "_orig_mod",
        "_fsdp_wrapped_module",
        "_checkpoint_wrapped_module",
        "_forward_module",
        "base_layer",
    )
)
_PREFERRED_ROOTS = ("model", "state_dict", "model_state_dict", "net", "params")
_DEEPEST_PREFIX = 4
_MOST_COPIES = 4


def with_equal_names(a: Mapping[str, str], b: Mapping[str, str]) -> list[tuple[str, str]]:
    """Each side gives the plain name for each stored one, by which the pairs are told."""
    others = dict(zip(b.values(), b, strict=True))
    return [(name, others.pop(plain)) for name, plain in a.items() if plain in others]


def under_prefixes(a: Sequence[Weight], b: Sequence[Weight], smaller_side: int) -> Namesakes:
    """Of weights that are still free. `smaller_side` counts the weights of the smaller model."""
    if not (a and b):
        return []
    by_ending: tuple[dict[tuple[str, ...], list[tuple[tuple[str, ...], Weight]]], ...] = (
        defaultdict(list),
        defaultdict(list),
    )
    for side, weights in zip(by_ending, (a, b), strict=True):
        for weight in weights:
            for prefix, ending in _cuts(weight.plain_name):
                side[ending].append((prefix, weight))
    found: dict[tuple[tuple[str, ...], tuple[str, ...]], Namesakes] = defaultdict(list)
    telling: Counter[tuple[tuple[str, ...], tuple[str, ...]]] = Counter()
    for ending, mine in by_ending[0].items():
        theirs = by_ending[1].get(ending, ())
        if max(len(mine), len(theirs)) <= _MOST_COPIES:
            for (prefix_a, x), (prefix_b, y) in ((m, t) for m in mine for t in theirs):
                found[prefix_a, prefix_b].append((x, y))
                # `head.weight` and `projection.weight` are not one name under two prefixes.
                telling[prefix_a, prefix_b] += len(ending) > 1 or not (prefix_a and prefix_b)

    def merit(prefixes: tuple[tuple[str, ...], tuple[str, ...]]) -> tuple[int, int, int]:
        parts = [part for prefix in prefixes for part in prefix]
        return telling[prefixes], -len(parts), sum(part in _PREFERRED_ROOTS for part in parts)

    pairs = list(found.get(((), ()), ()))
    best = max((prefixes for prefixes in found if any(prefixes)), key=merit, default=None)
    if best and 2 * telling[best] >= smaller_side:
        pairs += found[best]
    return list(_each_once(pairs))


def _cuts(name: str) -> Iterator[tuple[tuple[str, ...], tuple[str, ...]]]:
    """Ways to part a name, less its wrappers, into a prefix that counts no layer and the rest."""
    parts = tuple(part for part in split_name(name) if part not in _WRAPPERS)
    for cut in range(min(len(parts), _DEEPEST_PREFIX + 1)):
        if cut > 1 and parts[cut - 1].isdecimal():
            return
        yield parts[:cut], parts[cut:]


def _each_once(pairs: Namesakes) -> Iterator[tuple[Weight, Weight]]:
    taken: set[Weight] = set()
    for pair in pairs:
        if taken.isdisjoint(pair):
            taken.update(pair)
            yield pair
