"""The steps of torch's quantized tensors, whose values the reader decodes."""

from tensorloupe.anatomy.quantization.arrays import along, spread
from tensorloupe.anatomy.quantization.decoded import Decoded
from tensorloupe.anatomy.quantization.linear import nearest
from tensorloupe.formats.pytorch.quantized import Dequantized
from tensorloupe.tensor.arrays.derived import cast
from tensorloupe.tensor.dtypes import as_dtype
from tensorloupe.tensor.snapshot import Snapshot


def quantized(snapshot: Snapshot, name: str) -> Decoded | None:
    array = snapshot.entries[name].array
    if not (isinstance(array, Dequantized) and array.size and array.shape):
        return None
    scales = along(cast(array.scales, as_dtype("float32")), array.axis or 0, len(array.shape))
    allowance = nearest(spread(scales, array.shape), min(array.backing.bits, 16))
    return Decoded(name, name, array, allowance)
