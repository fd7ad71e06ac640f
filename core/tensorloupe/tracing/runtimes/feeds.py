"""What a model is given in each pass: a prompt's tokens, or the inputs that a trace recorded."""

import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import NamedTuple

import numpy as np

from tensorloupe.formats.local import open_path
from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.memory import InMemory
from tensorloupe.tensor.calls import Pass
from tensorloupe.tensor.dtypes import Array, is_integral
from tensorloupe.tensor.snapshot import Snapshot
from tensorloupe.tracing.vocabulary import Vocabulary

IDS, MASK, POSITIONS = "input_ids", "attention_mask", "position_ids"

# What ports call them.
_SPELLINGS = {
    IDS: "ids|idx|tokens|token_ids|input_tokens|toks",
    MASK: "mask|attn_mask|padding_mask",
    POSITIONS: "pos|positions|input_pos|cache_position",
    "token_type_ids": "segment_ids|token_types",
}
_CACHED = re.compile(r"past|cache(?!_position)")


class Feed(NamedTuple):
    inputs: Mapping[str, Array]
    """Under the names that transformers has for them, with ids as batch × tokens."""
    past: int = 0
    """If it goes on from the pass before, how many tokens have come before it."""
    last_logits_only: bool = False


def prompt_feed(ids: Sequence[int], model: str, **others: Sequence[int]) -> Feed:
    if not ids:
        raise Error(f"The tokenizer of {model} makes no tokens of the prompt.")
    return Feed({name: np.array([row], np.int64) for name, row in {IDS: ids, **others}.items()})


def recorded_feeds(like: str) -> list[Feed]:
    """One for each forward pass. Raises `Error` unless the first has inputs."""
    source = Source.of(like)
    if source.kind != "path" or source.prefix:
        raise Error(f"{source.place} is not a whole trace on this machine, which --like takes.")
    with closing(open_path(source.path)) as snapshot:
        if snapshot.trace is None:
            raise Error(next(iter(snapshot.damage), f"{like} is not a trace, which --like takes."))
        feeds: list[Feed] = []
        for each in snapshot.trace.passes:
            if each.phase == "forward" and (inputs := _inputs(snapshot, each)):
                past = _past(inputs, feeds[-1]) if feeds else 0
                feeds.append(Feed(inputs, past, _has_last_logits_only(snapshot, each)))
    if not feeds:
        raise Error(
            f"{like} does not hold the inputs of its model, so they cannot be given to another. "
            "Record it with them, or use --prompt."
        )
    return feeds


def _inputs(snapshot: Snapshot, recorded: Pass) -> dict[str, Array]:
    outermost = [call for call in recorded.calls if call.parent is None]
    first = next((call for call in outermost if call.kind), None)
    ports = {port.slot: port.tensor for port in (first.inputs if first else ())}
    for call in outermost if not ports else ():
        name = _usual(call.module.rpartition(".")[2])
        if not call.kind and call.outputs and name in _SPELLINGS:
            ports.setdefault(name, call.outputs[0].tensor)
    inputs: dict[str, Array] = {}
    for slot, tensor in ports.items():
        if not _CACHED.search(slot):
            values = snapshot.entries[tensor].array.values()
            is_like_ids = is_integral(values.dtype) and values.ndim in (1, 2)
            name = _usual(slot) if is_like_ids else slot
            if name == slot or name not in ports:
                inputs[name] = np.atleast_2d(values) if name in _SPELLINGS else values
    if inputs and IDS not in inputs:
        name, values = next(iter(inputs.items()))
        is_free = name not in _SPELLINGS and "decoder" not in name
        if is_free and values.dtype.kind in "iu" and values.ndim in (1, 2):
            inputs = {IDS: np.atleast_2d(inputs.pop(name)), **inputs}
    return inputs


def _usual(slot: str) -> str:
    return next((name for name, own in _SPELLINGS.items() if re.fullmatch(own, slot)), slot)


def _past(inputs: Mapping[str, Array], before: Feed) -> int:
    if IDS not in inputs or IDS not in before.inputs:
        return 0
    (rows, count), (rows_before, more) = inputs[IDS].shape[:2], before.inputs[IDS].shape[:2]
    seen = before.past + more
    if MASK in inputs:
        goes_on = inputs[MASK].shape[-1] == seen + count
    elif POSITIONS in inputs:
        goes_on = bool(inputs[POSITIONS].min(initial=seen) > 0)
    else:
        goes_on = count == 1
    return seen if goes_on and rows == rows_before else 0


def _has_last_logits_only(snapshot: Snapshot, recorded: Pass) -> bool:
    """As in `generate`."""
    ports = (port for call in recorded.calls if call.parent is None for port in call.outputs)
    shapes = (snapshot.entries[port.tensor].array.shape for port in ports if port.slot == "logits")
    return any(len(shape) == 3 and shape[1] == 1 for shape in shapes)


def check_ids(feeds: Iterable[Feed], vocabulary: int, model: str) -> None:
    for feed in feeds:
        if IDS in feed.inputs and (most := int(feed.inputs[IDS].max(initial=0))) >= vocabulary:
            raise Error(
                f"{model} has {vocabulary:,} tokens, so it cannot be given token {most:,}. "
                "The inputs are those of a model with another vocabulary."
            )


def left_out(passes: int, why: str) -> str:
    return f"Only {'the first pass was' if passes == 1 else f'{passes:,} passes were'} run: {why}."


def token_texts(tokenizer: object, ids: Array | None, logits: Array | None) -> dict[int, str]:
    vocabulary = Vocabulary(tokenizer)
    if ids is not None:
        vocabulary.note_ids(InMemory(ids))
    if logits is not None:
        vocabulary.note_logits(InMemory(logits))
    return vocabulary.texts()
