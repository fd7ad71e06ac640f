"""The least and greatest value under each pixel of a picture. Importing this imports numba."""

from tensorloupe.measure.kernels.compiler import kernel
from tensorloupe.tensor.dtypes import Array


@kernel
def extremes_of(
    bits: Array, phases: tuple[int, int], steps: tuple[int, int], room: Array, ends: Array
) -> None:
    """Of floats as signed integers, in a block that begins `phases` into a pixel.

    `ends` is a plane for each of the two, and gets ranks: integers in the order of the floats, with
    NaN beyond both infinities. `room` is two rows of the block.
    """
    height, width = bits.shape
    sign = 8 * bits.itemsize - 1
    magnitude = (1 << sign) - 1
    low, high = room[0], room[1]
    for y in range(ends.shape[1]):
        top = y * steps[0] - phases[0]
        for x in range(width):
            low[x], high[x] = magnitude, ~magnitude
        for at in range(max(top, 0), min(top + steps[0], height)):
            row = bits[at]
            for x in range(width):
                rank = bits.dtype.type(row[x] ^ (row[x] >> sign & magnitude))
                low[x], high[x] = min(low[x], rank), max(high[x], rank)
        for x in range(ends.shape[2]):
            left = x * steps[1] - phases[1]
            lows, highs = low[max(left, 0) : left + steps[1]], high[max(left, 0) : left + steps[1]]
            least, most = lows[0], highs[0]
            for at in range(lows.size):
                least, most = min(least, lows[at]), max(most, highs[at])
            ends[0, y, x], ends[1, y, x] = least, most
