"""A survey in words and in order, for the terminal, the report and the window alike."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import PureWindowsPath

import numpy as np

from tensorloupe.kinship.recipes import Recipe
from tensorloupe.kinship.relations import Relation
from tensorloupe.kinship.result import Survey
from tensorloupe.tensor import text
from tensorloupe.tensor.dtypes import Array

NOT_QUALITY = "These are errors in the weights, not a measure of quality."
_MUCH = 0.1
_WHOLLY = 0.02
_NOUNS: dict[Relation | None, tuple[str, str]] = {
    "same": ("copy", "copies"),
    "quantized": ("quantization", "quantizations"),
    "tuned": ("fine-tune", "fine-tunes"),
    "merged": ("merge", "merges"),
    "unrelated": ("unrelated model", "unrelated models"),
    None: ("that cannot be told", "that cannot be told"),
}


def labels_of(survey: Survey) -> list[str]:
    """The fewest last parts of each source that tell it from the others."""
    parts = [PureWindowsPath(member.source).parts or ("",) for member in survey.members]
    parts = [_without_revision(each) for each in parts]
    labels = []
    for own in parts:
        depths = (
            n for n in range(1, len(own)) if all(p == own or p[-n:] != own[-n:] for p in parts)
        )
        depth = max(next(depths, len(own)), 1 + own[-1].startswith("model."))
        labels.append("/".join(each.strip("\\") for each in own[-depth:]))
    return labels


def _without_revision(parts: tuple[str, ...]) -> tuple[str, ...]:
    """The Hub's cache names a model two folders further up."""
    if "snapshots" in parts[1:] and parts[(at := parts.index("snapshots", 1)) - 1].startswith(
        "models--"
    ):
        return (
            (parts[at + 1 : at + 2] or ("",))[0][:7],
            parts[at - 1].rpartition("--")[2],
            *parts[at + 2 :],
        )
    return parts


def sentences(survey: Survey) -> Iterator[tuple[int, str]]:
    """For each model whose relation needs more than a word."""
    labels = labels_of(survey)
    recipes = {recipe.model: recipe for recipe in survey.recipes}
    for number, member in enumerate(survey.members):
        if member.layers_from:
            yield number, _restacked(member.layers_from, labels[number], labels)
        elif number in recipes:
            yield number, _merged(recipes[number], labels)
        elif member.copy_of:
            yield number, f"{labels[number]} is {labels[member.copy_of]} again, but for rounding."
        elif member.reason:
            yield number, f"{labels[number]}: " * bool(member.snapshot) + member.reason


def _restacked(origins: dict[int, tuple[int, int]], own: str, labels: Sequence[str]) -> str:
    runs = groupby(sorted(origins), lambda layer: (origins[layer][0], origins[layer][1] - layer))
    told = [
        f"{_layers(layers)} from {labels[parent]}'s {_layers([n + shift for n in layers])}"
        for (parent, shift), run in runs
        for layers in [list(run)]
    ]
    return f"{own} is stacked anew, going by a sample of each matrix: {'; '.join(told)}."


def _layers(numbers: Sequence[int]) -> str:
    runs = ([n for _, n in run] for _, run in groupby(enumerate(numbers), lambda it: it[1] - it[0]))
    spans = (f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in runs)
    return f"layer{'s' * (len(numbers) > 1)} {', '.join(spans)}"


def _merged(recipe: Recipe, labels: Sequence[str]) -> str:
    own = labels[recipe.model]
    terms = " + ".join(f"{recipe.coefficients[n]:.2f} × {labels[n]}" for n in recipe.parents)
    if recipe.is_exact:
        left = text.percent(recipe.residual) + " of rounding" * (recipe.residual > _MUCH)
        return f"{own} is a linear merge: its update is {terms}, but for {left}."
    if not recipe.is_exact_by_block:
        return (
            f"{own} is no linear merge. The best linear recipe, {terms}, leaves "
            f"{text.percent(recipe.residual)} of its update. TIES, DARE, a parent that is not "
            "here, or training after a merge would look like this."
        )
    left = text.percent(recipe.residual_by_block)
    if copies := _copies(recipe):
        told = "; ".join(f"{_layers(layers)} from {labels[n]}" for n, layers in copies.items())
        return f"{own} has whole layers of others: {told}."
    layered = [each for block, each in recipe.by_block.items() if block.layer is not None]
    table = np.array(layered or list(recipe.by_block.values()) or [recipe.coefficients])
    spans = (
        f"{table[:, n].min():.2f} to {table[:, n].max():.2f} × {labels[n]}"
        for n in recipe.parents
        if table[:, n].max() > _WHOLLY
    )
    return f"{own} is a merge that varies by layer: {', and '.join(spans)}, but for {left}."


def _copies(recipe: Recipe) -> dict[int, list[int]]:
    """By parent, if every layer is wholly of one. Zero is the base."""
    parents: dict[int, set[int]] = {}
    for block, coefficients in recipe.by_block.items():
        if block.layer is not None and block.kind != "other":
            whole = np.round(coefficients)
            if abs(coefficients - whole).max() > _WHOLLY or whole.sum() > 1:
                return {}
            parents.setdefault(block.layer, set()).add(int(whole.argmax()))
    found: dict[int, list[int]] = {}
    for layer, (parent, *others) in sorted(parents.items()):
        if others:
            return {}
        found.setdefault(parent, []).append(layer)
    return found


def headline(survey: Survey) -> str:
    labels = labels_of(survey)
    relations = [member.relation for member in survey.members[1:] if not member.copy_of]
    copies = Counter(member.copy_of for member in survey.members if member.copy_of)
    counts = [text.counted(n, *noun) for key, noun in _NOUNS.items() if (n := relations.count(key))]
    counts += (f"{text.counted(n, *_NOUNS['same'])} of {labels[of]}" for of, n in copies.items())
    return f"{labels[0]}, with {', '.join(counts)}."


def cells_of(survey: Survey, number: int) -> tuple[str, ...]:
    """Relation, size, bits, distance from the base, and weighted error."""
    member, whole = survey.members[number], survey.whole(number)
    size = "" if member.nbytes is None else text.byte_size(member.nbytes)
    errors = whole[2:] if whole and number else (np.nan, np.nan)
    shown = (text.percent(error) if np.isfinite(error) else "" for error in errors)
    return member.relation or "cannot tell", size, f"{whole.bits:.2f}" if whole else "", *shown


def advice(survey: Survey) -> tuple[str, str] | None:
    """A sentence and a command, for the file that gains most."""
    if not (best := min(survey.mixtures, key=lambda each: each.share, default=None)):
        return None
    raised = text.listed(
        [f"{each.tensor} ({each.was} → {each.becomes})" for each in best.raised], 3
    )
    sentence = (
        f"In the bytes of {labels_of(survey)[best.model]}, another mixture of these files' types "
        f"has {text.percent(1 - best.share)} less weighted error."
    )
    sentence += f" More bits buy most in {raised}." * bool(raised)
    words = (
        "llama-quantize",
        "--imatrix",
        "IMATRIX",
        *best.arguments,
        "F16.gguf",
        "OUT.gguf",
        "Q8_0",
    )
    return sentence, shlex.join(words)


def clustered(distances: Array) -> list[int]:
    """An order in which near models stand together, by average linkage. The base comes first."""
    apart = np.nan_to_num((distances + distances.T) / 2, nan=1e9)
    groups = [[n] for n in range(len(apart))]
    while len(groups) > 1:
        pairs = ((i, j) for j in range(len(groups)) for i in range(j))
        i, j = min(pairs, key=lambda it: apart[np.ix_(groups[it[0]], groups[it[1]])].mean())
        groups[i] += groups.pop(j)
    return groups[0]


def descent(survey: Survey) -> Iterator[tuple[int, int]]:
    """Each model with its depth in the tree, a merge under the last of its parents."""
    count = len(survey.members)
    above = [max(survey.parents(n), default=None) for n in range(count)]

    def under(parent: int | None, depth: int) -> Iterator[tuple[int, int]]:
        for number in (n for n in range(count) if above[n] == parent):
            yield number, depth
            yield from under(number, depth + 1)

    return under(None, 0)
