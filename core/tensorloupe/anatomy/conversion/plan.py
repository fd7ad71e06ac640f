"""The plan of a conversion: for each weight, the tensor that it must become, and by which steps."""

import re
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from tensorloupe.anatomy.conversion.leftovers import leftovers
from tensorloupe.anatomy.conversion.names import targets_of
from tensorloupe.anatomy.families.family import Recipe
from tensorloupe.anatomy.families.recipes import COMMON
from tensorloupe.anatomy.families.steps import Case, Step, Unknown
from tensorloupe.anatomy.model import Model
from tensorloupe.anatomy.names.parts import part_of
from tensorloupe.anatomy.names.patterns import split_at_counters
from tensorloupe.anatomy.names.reading import reading_of
from tensorloupe.anatomy.names.vocabulary import Role
from tensorloupe.anatomy.transforms import Transform, transform, undo, undo_all
from tensorloupe.anatomy.weight import Weight
from tensorloupe.formats.gguf.header import whole_list
from tensorloupe.system.errors import Error
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Entry

_FACTOR = re.compile(r"base_model\.model\.(.+)\.lora_([AB])\.weight")
_STACKS = {Role.GATE: "gate", Role.UP: "up", Role.DOWN: "down"}
_ADAPTED_AS_THEY_ARE = (Role.QUERY, Role.KEY, Role.VALUE, Role.OUTPUT, *_STACKS)
_FUSIONS = {
    "attn_qkv": ("attn_q", "attn_k", "attn_v"),
    "attn_qkv_gate": ("attn_qkv", "attn_gate"),
    "ssm_beta_alpha": ("ssm_beta", "ssm_alpha"),
    "ffn_gate_up_exps": ("ffn_gate_exps", "ffn_up_exps"),
}


class Planned(NamedTuple):
    """A weight, or a piece of one, and its place in GGUF."""

    source: Weight
    target: Weight
    steps: tuple[Transform, ...] = ()
    """What makes it of the source."""
    place: tuple[Transform, ...] = ()
    """What cuts it out of the target, if that is stacked or fused."""
    is_known: bool = True
    """Not if only the names are. Then the values have to tell the steps."""
    needs: str = ""
    """A key of the config without which the steps cannot be worked out."""


class Plan:
    def __init__(self, source: Model, gguf: Model, targets: Sequence[Weight]) -> None:
        """`targets` are those of the GGUF's weights that are still to be had."""
        self._source, self._gguf = source, gguf
        self._recipes = gguf.family.recipes if gguf.family else None
        self._targets = {weight.plain_name: weight for weight in targets}
        self._adapted = {name.removesuffix(".lora_a") for name in self._targets}
        self._fused = {
            name.replace(f".{whole}.", f".{part}."): name
            for name in self._targets
            for whole, parts in _FUSIONS.items()
            for part in parts
            if f".{whole}." in name
        }

    def of(self, weights: Sequence[Weight]) -> Iterator[Planned]:
        """No piece of a target comes twice."""
        others = dict(leftovers(self._source, self._gguf, (weight.name for weight in weights)))
        sure = {w: list(self._of_weight(w)) for w in weights if w.name not in others}
        planned = [each for found in sure.values() for each in found]
        # A name that may stand for two tensors means the one that no other name has claimed.
        claimed = {name for _, name in planned}
        planned += (
            e for w, found in sure.items() if not found for e in self._of_weight(w, claimed)
        )
        taken = set()
        for each in _placed_in_fused(planned):
            if (key := (each[0].target.name, each[0].place)) not in taken:
                taken.add(key)
                yield each[0]

    def _of_weight(
        self, weight: Weight, taken: Container[str] = ()
    ) -> Iterator[tuple[Planned, str]]:
        """Each with the name that its target has where nothing is fused."""
        name = weight.plain_name
        if factor := _FACTOR.fullmatch(name):
            yield from self._of_factor(weight, f"{factor[1]}.weight", factor[2].lower())
            return
        part = part_of(name, Entry(weight.array))
        own, shared = _recipes_for(part.reading.template, self._recipes or ())
        if self._recipes is not None:
            made = [(f"blk.{part.layer}.{each.target}", each.steps) for each in own]
            place: tuple[Transform, ...] = ()
            if own and own[0].is_stacked:
                *layer, at = split_at_counters(name)[1::2]
                made = made if layer else [(own[0].target, own[0].steps)]
                place = (transform("index", at=int(at)),)
            elif part.expert is not None and part.role in _STACKS:
                leaf = "bias" if name.endswith("bias") else "weight"
                made = [(f"blk.{part.layer}.ffn_{_STACKS[part.role]}_exps.{leaf}", ())]
                place = (transform("index", at=part.expert),)
            there = [each for each in made if each[0] in self._targets]
            if made := there or [each for each in made if each[0] in self._fused]:
                for target, steps in made:
                    yield from self._planned(weight, target, (*shared, *steps), place)
                return
        architecture = self._gguf.settings.architecture
        found = targets_of(name, architecture, self._targets)
        if not found and self._recipes is not None:
            found = targets_of(name, architecture, self._fused)
        if len(found := [each for each in found if each not in taken]) == 1:
            yield from self._planned(weight, found[0], shared)

    def _of_factor(self, weight: Weight, adapted: str, which: str) -> Iterator[tuple[Planned, str]]:
        """Of a LoRA. The rows of its second factor are those of the weight that it adapts."""
        ending = f".lora_{which}"
        for stem in targets_of(adapted, self._gguf.settings.architecture, self._adapted)[:1]:
            if stem + ending not in self._targets:
                return
            own, shared = _recipes_for(reading_of(adapted).template, self._recipes or ())
            for each, name in self._planned(weight, stem + ending, shared * (which == "b")):
                is_plain = not (own or each.needs) and all(
                    step.kind == "rotary" for step in each.steps
                )
                is_plain &= reading_of(adapted).role in _ADAPTED_AS_THEY_ARE
                yield each if is_plain else Planned(weight, each.target, is_known=False), name

    def _planned(
        self, weight: Weight, name: str, steps: Sequence[Step], place: tuple[Transform, ...] = ()
    ) -> Iterator[tuple[Planned, str]]:
        target = self._targets.get(name) or self._targets[self._fused[name]]
        if self._recipes is None or weight.obstacle or target.obstacle:
            if not place and name in self._targets:
                yield Planned(weight, target, is_known=False), name
            return
        try:
            wanted = undo_all(place, target.array).shape
            made, shape = self._worked_out(weight, steps, wanted)
        except Unknown as lacking:
            yield Planned(weight, target, (), place, needs=str(lacking)), name
            return
        except (Error, IndexError, ZeroDivisionError):  # The shapes are not the family's.
            if not place and name in self._targets:
                yield Planned(weight, target, is_known=False), name
            return
        if name in self._targets:
            made += self._fitted(weight, shape, wanted)
        each = Planned(weight, target, tuple(made), place)
        is_whole = not (place or any(step.is_cut for step in made))
        if is_whole or name in self._fused or undo_all(made, weight.array).shape == wanted:
            yield each, name

    def _worked_out(
        self, weight: Weight, steps: Sequence[Step], wanted: Shape
    ) -> tuple[list[Transform], Shape]:
        array, made = weight.array, []
        for step in steps:
            if found := step(Case(array.shape, wanted, self._source.settings, self._gguf.settings)):
                made.append(found)
                array = undo(found, array)
        return made, array.shape

    def _fitted(self, weight: Weight, shape: Shape, wanted: Shape) -> list[Transform]:
        """Axes of length 1 come and go, and an embedding loses the rows that no token has."""
        if shape == wanted:
            return []
        if len(shape) != len(wanted):
            with suppress(Error):
                step = transform("reshape", shape=wanted)
                undo(step, weight.array)
                return [step]
        elif reading_of(weight.plain_name).role in (Role.EMBEDDING, Role.HEAD):
            tokens = len(whole_list(self._gguf.snapshot.metadata.get("tokenizer.ggml.tokens")))
            if shape[1:] == wanted[1:] and shape[0] > wanted[0] and 0 < tokens <= shape[0]:
                return [transform("slice", axis=0, start=0, stop=wanted[0], groups=1)]
        return []


@lru_cache(maxsize=4096)
def _recipes_for(
    template: str, recipes: tuple[Recipe, ...]
) -> tuple[tuple[Recipe, ...], tuple[Step, ...]]:
    """Those with a target, and the steps of those without."""

    def fitting(among: tuple[Recipe, ...]) -> list[Recipe]:
        return [each for each in among if re.search(f"(?:{each.source})$", template)]

    own = fitting(recipes)
    targeted = tuple(each for each in own if each.target) or tuple(fitting(COMMON))
    return targeted, tuple(step for each in own if not each.target for step in each.steps)


def _placed_in_fused(planned: Sequence[tuple[Planned, str]]) -> Iterator[tuple[Planned, str]]:
    """Each part of a fused target lies after those before it. All of them must be there."""
    lengths = {
        (name, each.place): undo_all(each.steps, each.source.array).shape
        for each, name in planned
        if name != each.target.plain_name
    }
    for each, name in planned:
        if name == each.target.plain_name:
            yield each, name
            continue
        whole = next(key for key in _FUSIONS if f".{key}." in each.target.plain_name)
        names = [each.target.plain_name.replace(whole, part) for part in _FUSIONS[whole]]
        shapes = [lengths.get((other, each.place), ()) for other in names]
        axis = max(len(shapes[0]) - 2, 0)
        if all(len(shape) > axis for shape in shapes):
            start = sum(shape[axis] for shape in shapes[: names.index(name)])
            stop = start + lengths[name, each.place][axis]
            cut = transform("slice", axis=axis, start=start, stop=stop, groups=1)
            yield each._replace(place=(*each.place, cut)), name
