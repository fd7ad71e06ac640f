"""The tokens that start and end a text."""

from collections.abc import Iterator

from tensorloupe.anatomy.tokenizer.description import (
    End,
    InFolder,
    InGguf,
    Tokenizer,
    share_a_file,
)
from tensorloupe.comparison.behaviour.changes import Change, Outcome, Unchecked

_NOUNS: dict[End, str] = {"bos": "start token", "eos": "end token"}
_WHY = {
    "bos": "The model reads every text otherwise.",
    "eos": "Answers may never stop, or stop too soon.",
}


def stops(a: Tokenizer, b: Tokenizer) -> Iterator[Outcome]:
    """These are settings, and count in a folder without a vocabulary too."""
    if not (isinstance(a, InFolder) and isinstance(b, InFolder)):
        return
    if all(side.stops or side.generation for side in (a, b)) and a.stops != b.stops:
        mine, theirs = (", ".join(map(str, sorted(side.stops))) or "none" for side in (a, b))
        message = f"Generation stops at the end token {theirs} in B, but {mine} in A."
        if not (a.stops and b.stops):
            lacks, has, ids = ("B", "A", mine) if a.stops else ("A", "B", theirs)
            message = (
                f"{lacks}'s generation_config.json has no end token, but {has} stops at {ids}."
            )
        yield Change("tokenizer", "ids that stop generation", mine, theirs, message)


def end_token(a: Tokenizer, b: Tokenizer) -> Iterator[Outcome]:
    first, second = a.special("eos"), b.special("eos")
    if isinstance(a, InFolder) and isinstance(b, InFolder) and not (first and second):
        if first == second:
            return
        # Its class supplies one, which as a rule is the one that stops generation.
        silent = b if first else a
        stored = silent.tokens.stored
        usual = [str(stored[at]) for at in sorted(silent.stops) if 0 <= at < len(stored)]
        if not usual or (first or second) in usual:
            return
        first, second = first or usual[0], second or usual[0]
    for folder, gguf in ((a, b), (b, a)):
        if isinstance(folder, InFolder) and isinstance(gguf, InGguf):
            if _stops_alike(folder, gguf):
                return
            own = folder.special("eos") or f"token {min(folder.stops):,}"
            first, second = (own, second) if folder is a else (first, own)
    if first != second:
        yield _other("eos", first, second)


def _stops_alike(folder: InFolder, gguf: InGguf) -> bool:
    """A folder can name several end tokens, and GGUF one with two for the end of a turn."""
    own, theirs = folder.special("eos"), gguf.special("eos")
    is_a_stop = gguf.number("eos") in folder.stops
    if own is None:
        return is_a_stop or not folder.stops
    ends_turns = any(str(theirs) in template for template in folder.templates.values())
    is_kept = own in (gguf.special("eot"), gguf.special("eom"))
    return own == theirs or (is_a_stop and (is_kept or ends_turns))


def ends_of_turns(a: Tokenizer, b: Tokenizer) -> Iterator[Outcome]:
    """llama.cpp stops at these too."""
    for name, side, other in (("B", b, a), ("A", a, b)):
        for key in ("eot", "eom") if isinstance(side, InGguf) else ():
            assert isinstance(side, InGguf)
            number, token = side.number(key), side.special(key)
            if isinstance(other, InGguf):
                theirs = other.number(key)
                is_meant = number == theirs or (theirs is not None and name == "A")
                is_meant |= theirs is None and number in (side.whole or ())
            else:
                is_meant = number in {*(side.whole or ()), *(other.whole or ())}
            if number is not None and not is_meant:
                message = f"Only {name} ends answers at “{token}”, which is its {key} token."
                told = (str(token), "")[:: 1 if name == "A" else -1]
                yield Change("tokenizer", f"{key} token", told[0], told[1], message)


def start_token(a: Tokenizer, b: Tokenizer) -> Iterator[Outcome]:
    first, second = a.special("bos"), b.special("bos")
    if first and second and first != second:
        yield _other("bos", first, second)


def added_to_every_text(a: Tokenizer, b: Tokenizer) -> Iterator[Outcome]:
    for end, noun in _NOUNS.items():
        key = f"add_{end}_token"
        flags = [side.config.get(key) for side in (a, b) if isinstance(side, InFolder)]
        if share_a_file(a, b) and flags[0] == flags[1]:
            continue
        first, second = a.adds(end), b.adds(end)
        if set(flags) == {False, True}:
            first, second = (frozenset({bool(flag)}) for flag in flags)
        if not first & second:
            adder, other = "AB" if True in first else "BA"
            message = f"{adder} adds the {noun} to every text, and {other} does not."
            told = ("added" if True in side else "not added" for side in (first, second))
            yield Change("tokenizer", f"adding of the {noun}", next(told), next(told), message)
        elif first != second and len(flags) == 2:
            yield Unchecked(f"Whether both add the {noun} depends on the library that loads them.")


def _other(end: End, first: str | None, second: str | None) -> Change:
    mine, theirs = (f"“{token}”" if token else "not set" for token in (first, second))
    message = f"The {_NOUNS[end]} is {theirs} in B, but {mine} in A. {_WHY[end]}"
    return Change("tokenizer", _NOUNS[end], first or "", second or "", message)
