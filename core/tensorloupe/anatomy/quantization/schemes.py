"""Finding the quantized weights of a snapshot, by their names and types."""

from collections.abc import Callable, Iterator

from tensorloupe.anatomy.quantization import (
    bitsandbytes,
    compressed_tensors,
    ggml,
    gptq,
    mlx,
    mxfp4,
    onnx,
    pytorch,
    weight_scales,
)
from tensorloupe.anatomy.quantization.arrays import Misfit
from tensorloupe.anatomy.quantization.decoded import Decoded
from tensorloupe.anatomy.quantization.methods import guess_about
from tensorloupe.system.errors import Error
from tensorloupe.tensor.snapshot import Snapshot


def _scaled(snapshot: Snapshot, scale_name: str) -> Decoded:
    if snapshot.format == "ONNX":
        return onnx.linear(snapshot, scale_name.removesuffix("_scale"))
    return weight_scales.decode(snapshot, scale_name)


# By the ending of one name that the scheme always has. Each is given that name.
_DECODERS: dict[str, Callable[[Snapshot, str], Decoded]] = {
    "_quantized": onnx.linear,
    **dict.fromkeys(("_Q2", "_Q4", "_Q8"), onnx.in_blocks),
    "_Bnb4": onnx.four_bits,
    "qweight": gptq.decode,
    **dict.fromkeys((".bitsandbytes__nf4", ".bitsandbytes__fp4"), bitsandbytes.four_bits),
    "SCB": bitsandbytes.eight_bits,
    "_scale": _scaled,
    **dict.fromkeys(("_scale_inv", "scale_weight"), weight_scales.decode),
    "weight_packed": compressed_tensors.decode,
    "blocks": mxfp4.decode,
    "scales": mlx.decode,
}
_ENDINGS = tuple(_DECODERS)


def decoded_weights(snapshot: Snapshot) -> Iterator[Decoded]:
    """Each once. A group of tensors that does not fit its scheme is left out.

    No weight or scale is read, only the few bytes in which some schemes keep a weight's shape.
    """
    seen, guess = set(), guess_about(snapshot)
    for name in snapshot.entries:
        decoded = ggml.blocks_of(snapshot, name) or pytorch.quantized(snapshot, name)
        if decoded is None and name.endswith(_ENDINGS):
            try:
                decoded = _DECODERS[next(filter(name.endswith, _ENDINGS))](snapshot, name)
            except (Misfit, Error):
                continue
            decoded = decoded._replace(guess=guess)
        if decoded and decoded.name not in seen:
            seen.add(decoded.name)
            yield decoded
