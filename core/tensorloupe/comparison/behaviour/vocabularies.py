"""Which tokens a tokenizer has, under which numbers, and how it joins them."""

import re
from collections.abc import Iterator, Sequence
from itertools import zip_longest

import numpy as np

from tensorloupe.anatomy.settings.values import number_in
from tensorloupe.anatomy.tokenizer.description import InFolder, InGguf, Tokenizer, share_a_file
from tensorloupe.anatomy.tokenizer.tokens import Tokens
from tensorloupe.comparison.behaviour.changes import Change, Outcome
from tensorloupe.formats.gguf.header import whole_list
from tensorloupe.tensor import text

_WORD_MARKS = re.compile(r"^##(?=.)|[▁\s]")
_PADDING = re.compile(r"▁?\[PAD[0-9]+\]")


def tokens(a: Tokenizer, b: Tokenizer) -> Iterator[Outcome]:
    if share_a_file(a, b):
        return
    lost, added, other = [], [], []
    is_converted = type(a) is not type(b)
    pairs = zip_longest(a.tokens.stored, b.tokens.stored)
    limit = _usable(a, b)
    for at in (at for at, (x, y) in enumerate(pairs) if x != y and at < limit):
        x, y = _token(a.tokens, at), _token(b.tokens, at)
        if x and y:
            # Converters respell the marks for the start of a word.
            if not is_converted or not _spellings(a.tokens, at) & _spellings(b.tokens, at):
                other.append(f"{at} is “{x}” in A and “{y}” in B")
        elif x:
            lost.append(f"“{x}”")
        elif y:
            added.append(f"“{y}”")
    sizes = (
        [text.counted(_count(side.tokens), "token") for side in (a, b)]
        if any((lost, added, other))
        else []
    )
    if other:
        count = text.counted(len(other), "number stands", "numbers stand")
        message = f"{count} for another token in B's vocabulary: {other[0]}."
        yield Change("vocabulary", "numbering of tokens", sizes[0], sizes[1], message)
    for found, (has, lacks) in ((lost, "AB"), (added, "BA")):
        if found:
            count, named = text.counted(len(found), "token"), text.listed(found, 3)
            message = f"{lacks}'s vocabulary lacks {count} that {has} has: {named}."
            yield Change("vocabulary", "vocabulary", sizes[0], sizes[1], message)


def kept_whole(a: Tokenizer, b: Tokenizer) -> Iterator[Outcome]:
    """A special token that has become an ordinary one is cut to pieces in a prompt."""
    if share_a_file(a, b) or a.whole is None or b.whole is None:
        return
    for (has, mine), (lacks, theirs) in ((("A", a), ("B", b)), (("B", b), ("A", a))):
        ids = mine.whole or frozenset()
        if type(a) is not type(b):  # Converters also mark tokens that only look special.
            ids = mine.controls if isinstance(mine, InFolder) else frozenset()
        found = [
            f"“{token}”"
            for at in sorted(ids - (theirs.whole or frozenset()))
            if (token := _token(mine.tokens, at)) and token == _token(theirs.tokens, at)
        ]
        if found:
            message = (
                f"{text.counted(len(found), 'special token')} of {has} "
                f"{'are' if found[1:] else 'is'} ordinary in {lacks}, and may be split: "
                f"{text.listed(found, 3)}."
            )
            told = ("special", "ordinary")[:: 1 if has == "A" else -1]
            yield Change("vocabulary", "type of special tokens", told[0], told[1], message)


def merges(a: Tokenizer, b: Tokenizer) -> Iterator[Outcome]:
    if share_a_file(a, b):
        return
    if a.merges is not None and b.merges is not None:
        yield from _listed("merge", a.merges, b.merges)
    elif isinstance(a, InFolder) and isinstance(b, InFolder):
        if a.scores is not None and b.scores is not None:
            yield from _listed(
                "score", *(np.array(side, np.float32).tolist() for side in (a.scores, b.scores))
            )
    elif isinstance(a, InGguf) and isinstance(b, InGguf) and a.value("model") in ("llama", "t5"):
        yield from _listed("score", *(whole_list(side.value("scores")) for side in (a, b)))


def _listed(noun: str, a: Sequence[object], b: Sequence[object]) -> Iterator[Change]:
    at = next((at for at, (x, y) in enumerate(zip_longest(a, b)) if x != y), None)
    if at is not None:
        mine, theirs = (text.counted(len(side), noun) for side in (a, b))
        how = f"other {noun}s, from number {at:,} on"
        how = how if len(a) == len(b) else f"{theirs}, and A's has {len(a):,}"
        message = f"B's tokenizer has {how}. Words are cut into other tokens."
        yield Change("tokenizer", f"list of {noun}s", mine, theirs, message)


def _usable(a: Tokenizer, b: Tokenizer) -> float:
    """Converters drop the tokens for which the embedding has no row."""
    for folder, gguf in ((a, b), (b, a)):
        if isinstance(folder, InFolder) and isinstance(gguf, InGguf):
            given = folder.snapshot.metadata
            rows = number_in(
                given.get("config.text_config.vocab_size", given.get("config.vocab_size"))
            )
            return max(len(gguf.tokens.stored), rows or 0)
    return float("inf")


def _token(vocabulary: Tokens, at: int) -> str:
    """Nothing for a place that only fills the list."""
    token = vocabulary.spelled(at) if 0 <= at < len(vocabulary.stored) else ""
    return "" if _PADDING.fullmatch(token) else token


def _spellings(vocabulary: Tokens, at: int) -> set[str]:
    return {
        _WORD_MARKS.sub("", each) for each in (vocabulary.spelled(at), str(vocabulary.stored[at]))
    }


def _count(vocabulary: Tokens) -> int:
    return sum(bool(each) and not _PADDING.fullmatch(str(each)) for each in vocabulary.stored)
