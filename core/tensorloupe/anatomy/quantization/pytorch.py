"""The steps of torch's quantized tensors, whose values the reader decodes."""

from tensorloupe.anatomy.quantization.arrays import Misfit, along, spread
from tensorloupe.anatomy.quantization.linear import nearest
from tensorloupe.anatomy.quantization.scheme import decoded
from tensorloupe.anatomy.weight import Weight
from tensorloupe.formats.pytorch.quantized import Dequantized
from tensorloupe.tensor.arrays.derived import cast
from tensorloupe.tensor.dtypes import as_dtype
from tensorloupe.tensor.snapshot import Snapshot


def decode(snapshot: Snapshot, name: str) -> Weight:
    array = snapshot.entries[name].array
    if not (isinstance(array, Dequantized) and array.size and array.shape):
        raise Misfit
    scales = along(cast(array.scales, as_dtype("float32")), array.axis or 0, len(array.shape))
    allowance = nearest(spread(scales, array.shape), min(array.backing.bits, 16))
    return decoded(name, name, array, allowance)
