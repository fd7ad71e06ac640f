"""Finding the quantized weights of a snapshot, by their names and types."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from tensorloupe.comparison.decoding import ggml, onnx
from tensorloupe.comparison.decoding.arrays import Misfit
from tensorloupe.comparison.decoding.decoded import Decoded
from tensorloupe.tensor.snapshot import Snapshot

# By the ending of one name that the scheme always has. Each is given that name.
_DECODERS: dict[str, Callable[[Snapshot, str], Decoded]] = {
    "_quantized": onnx.linear,
}
_ENDINGS = tuple(_DECODERS)


def decoded_weights(snapshot: Snapshot) -> Iterator[Decoded]:
    """Reads no weights. A group of tensors that does not fit its scheme is left out."""
    for name in snapshot.entries:
        if name.endswith(_ENDINGS):
            with suppress(Misfit):
                yield _DECODERS[next(filter(name.endswith, _ENDINGS))](snapshot, name)
        elif decoded := ggml.blocks_of(snapshot, name):
            yield decoded
