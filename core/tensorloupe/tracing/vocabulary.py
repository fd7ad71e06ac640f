"""The tokens that a trace names: those that went in, and the likeliest to come out."""

from contextlib import suppress
from math import prod
from typing import Any

import numpy as np

from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import Kind, as_reals, kind_of

LIKELIEST = 10
_PIECE = 2**21


class Vocabulary:
    def __init__(self, tokenizer: Any) -> None:
        if tokenizer is not None and not callable(getattr(tokenizer, "decode", None)):
            raise Error(
                f"The tokenizer must have `decode`, as a {type(tokenizer).__name__} has not."
            )
        self._tokenizer = tokenizer
        self._given: set[int] = set()
        self._likely: set[int] = set()

    def note_ids(self, array: LazyArray) -> None:
        if self._tokenizer is not None and kind_of(array.dtype) is Kind.INTEGER:
            for start in range(0, array.size, _PIECE):
                ids = np.unique(array.run(start, min(start + _PIECE, array.size)))
                self._given.update(ids[ids >= 0].tolist())

    def note_logits(self, array: LazyArray) -> None:
        """Takes any floats for logits that have a channel for each token given."""
        if self._tokenizer is None or kind_of(array.dtype) is not Kind.FLOAT or not array.shape:
            return
        width, rows = array.shape[-1], prod(array.shape[:-1])
        if width <= max(self._given, default=0):
            return
        step, top = max(_PIECE // width, 1), min(LIKELIEST, width)
        for row in range(0, rows, step):
            values = as_reals(array.run(row * width, min(row + step, rows) * width))
            # A stable order, so that of tied tokens these are the ones that a reader finds.
            for line in values.reshape(-1, width):
                least = np.partition(-line, top - 1)[top - 1]
                near = np.flatnonzero(-line <= least)
                self._likely.update(near[np.argsort(-line[near], kind="stable")[:top]].tolist())

    def texts(self) -> dict[int, str]:
        texts = {}
        for token in sorted(self._given | self._likely):
            # Logits are often padded past the vocabulary, and each library refuses in its own way.
            with suppress(Exception):
                # The tokenizers library decodes special tokens to nothing.
                text = self._tokenizer.decode([token]) or self._tokenizer.id_to_token(token)
                if isinstance(text, str):
                    texts[token] = text
        return texts
