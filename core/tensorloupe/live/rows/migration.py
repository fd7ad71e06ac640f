"""Recovering the facts of an alert that holds only its sentences.

Such alerts lie in recordings of format 1, and come from processes of the releases that wrote those.
No other code reads a message. The patterns describe what those releases said, so they never change.
"""

import re

from tensorloupe.tensor.findings import Facts, Phrase

_NUMBER = r"(0|[1-9][0-9]{0,2}(?:,[0-9]{3}){0,5})\b"
_STEPS = re.compile(rf"\bstep {_NUMBER}|\bsteps {_NUMBER} and {_NUMBER}")
_SENTENCE_END = re.compile(r"\. |\.?\Z")
_ASIDE = re.compile(r", (?!\d)")
"""A comma before a digit is inside an index or a list of rows."""
_OPENERS = re.compile(r"(The|An?|All|Its?|No|In|At|On|Before|After) ")
_EVIDENCE = re.compile(r"evidence is in ([^/\\]+?\.evidence-\d+\.safetensors)\.")


def facts_in(message: str) -> Facts:
    """They make the same message again, to the letter."""
    headline = _SENTENCE_END.split(message, maxsplit=1)[0]
    if not _STEPS.search(headline):
        headline = _ASIDE.split(headline, maxsplit=1)[0]
    evidence = _EVIDENCE.search(message)
    return Facts(
        _phrase(headline),
        _phrase(message[len(headline) :]),
        starts_with_name=not _OPENERS.match(headline),
        evidence=evidence[1] if evidence else None,
    )


def _phrase(words: str) -> Phrase:
    parts: list[str | int] = []
    done = 0
    for steps in _STEPS.finditer(words):
        for group, number in enumerate(steps.groups(), 1):
            if number:
                parts += words[done : steps.start(group)], int(number.replace(",", ""))
                done = steps.end(group)
    return (*parts, words[done:]) if words[done:] else tuple(parts)
