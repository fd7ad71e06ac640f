"""Two origins have one key only if they are made of the same tensors in the same way."""

from itertools import product

from tensorloupe.engine.cache.origins import Files, Origin, derived


def test_every_way_of_making_a_pair_has_a_key_of_its_own():
    sources = [(Files(digest, ()),) for digest in (b"a", b"b")]
    stored = [Origin(*each) for each in product(sources, ("0:", "1:"), ("w", "v", "", "w'", "="))]
    once = [derived(how, origin) for how in ("x", "y") for origin in stored[:6]]
    pairs = [derived((), a, b) for a, b in product(stored + once, repeat=2)]
    every = [*stored, *once, *pairs]
    assert len({(origin.sources, origin.key) for origin in every}) == len(every)
