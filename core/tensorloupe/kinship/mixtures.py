"""A better mixture of ggml's types for the bytes of a file, from the errors that were measured.

Each matrix may take any type that it has in one of the files. The sum of the squares of the
weighted errors is made least, by a price on bytes.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tensorloupe.anatomy.names.patterns import split_at_counters
from tensorloupe.kinship.sums import Sums

_WORTH = 0.9
"""A mixture is suggested if it leaves at most this share of the squared error."""
_FLAGS = {"token_embd.weight": "--token-embedding-type", "output.weight": "--output-tensor-type"}


class _Option(NamedTuple):
    nbytes: float
    square: float


class Raise(NamedTuple):
    tensor: str
    was: str
    becomes: str


@dataclass(frozen=True)
class Mixture:
    model: int
    """The file whose size it keeps to."""
    raised: tuple[Raise, ...]
    """Those that get more bits, by what these buy for their bytes."""
    share: float
    """Of that file's error, as the root of the summed squares."""
    arguments: tuple[str, ...]
    """For `llama-quantize`, before its files and the type Q8_0."""


def mixtures_for(sums: Sums, files: Sequence[int]) -> Iterator[Mixture]:
    """`files` are the quantizations in GGUF."""
    for number in files:
        options: dict[str, dict[str, _Option]] = {}
        own, fixed = {}, {}
        for at, slot in enumerate(sums.slots):
            held = slot.held.get(number)
            if not (held and held.is_quantized):
                continue
            if slot.importance is None or held.match is None or not sums.weighted[at, number, 1]:
                fixed[held.name] = held.type_name
                continue
            squares = {
                n: sums.weighted[at, n, 0] / sums.weighted[at, n, 1]
                for n in files
                if sums.has[at, n]
            }
            choices = (
                (slot.held[n].type_name, _Option(slot.held[n].bits * slot.size / 8, squares[n]))
                for n in sorted(squares, key=lambda n: -squares[n])
            )
            options[held.name], own[held.name] = dict(choices), held.type_name
        if options and (found := _mixture(number, options, own, fixed)):
            yield found


def _mixture(
    number: int,
    options: Mapping[str, Mapping[str, _Option]],
    own: Mapping[str, str],
    fixed: Mapping[str, str],
) -> Mixture | None:
    def total(types: Mapping[str, str]) -> _Option:
        return _Option(*np.sum([options[name][kind] for name, kind in types.items()], 0).tolist())

    before, best = total(own), own
    low, high = 1e-24, 1.0
    for _ in range(40):
        price = (low * high) ** 0.5
        types = {
            name: min(each, key=lambda kind: each[kind].square + price * each[kind].nbytes)
            for name, each in options.items()
        }
        if total(types).nbytes > before.nbytes:
            low = price
        else:
            high, best = price, types
    if not total(best).square < _WORTH * before.square:
        return None

    def gain(name: str) -> float:
        was, now = options[name][own[name]], options[name][best[name]]
        return (was.square - now.square) / (now.nbytes - was.nbytes)

    larger = (n for n in best if options[n][best[n]].nbytes > options[n][own[n]].nbytes)
    raised = tuple(Raise(n, own[n], best[n]) for n in sorted(larger, key=gain, reverse=True))
    share = (total(best).square / before.square) ** 0.5
    return Mixture(number, raised, share, tuple(_arguments({**fixed, **best})))


def _arguments(types: Mapping[str, str]) -> Iterator[str]:
    """Every matrix is named, since llama.cpp ignores a type where its own first choice misfits."""
    layers = defaultdict(list)
    for name, kind in types.items():
        if name in _FLAGS:
            yield from (_FLAGS[name], kind.lower())
        elif len(pieces := split_at_counters(name)) == 3:
            layers[pieces[0], pieces[2], kind].append(pieces[1])
        else:
            yield from ("--tensor-type", f"^{re.escape(name)}={kind.lower()}")
    for (before, after, kind), numbers in sorted(layers.items()):
        pattern = f"^{re.escape(before)}({'|'.join(sorted(numbers, key=int))}){re.escape(after)}"
        yield from ("--tensor-type", f"{pattern}={kind.lower()}")
