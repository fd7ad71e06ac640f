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


def test_names_in_one_module_are_told_apart_from_all_others():
    sources = (Files(b"a", ()),)
    names = ("w", "s", ".s", "m.w", "m.s", "m.m.s", "m.", "n.w", "n.s", "m.s'", "m.w.s")
    stored = [Origin(sources, "0:", name) for name in names]
    made = [derived("x", *parts) for count in (2, 3) for parts in product(stored, repeat=count)]
    assert len({origin.key for origin in made}) == len(made)


def test_the_weights_of_all_layers_share_a_recipe():
    sources = (Files(b"a", ()),)
    first, second = (
        derived("x", *(Origin(sources, "0:", f"h.{n}.{leaf}") for leaf in ("w", "scale")))
        for n in (0, 1)
    )
    assert first.recipe is second.recipe and first.key != second.key
