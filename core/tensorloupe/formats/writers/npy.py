"""Writing .npy."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

from numpy.lib import format as npy_format

from tensorloupe.formats.writers.target import Stream, Target, Unfit, bytes_of, is_numpys_own
from tensorloupe.tensor.dtypes import DType


def write_array(file: IO[bytes], stream: Stream) -> None:
    descr = npy_format.dtype_to_descr(stream.dtype)
    header = {"descr": descr, "fortran_order": False, "shape": stream.shape}
    try:
        npy_format.write_array_header_1_0(file, header)
    except ValueError:
        raise Unfit(f"the fields of {stream.name!r} do not fit in its header") from None
    for _, values in stream.pieces():
        file.write(bytes_of(values))


def holds(dtype: DType) -> bool:
    # numpy would store ml_dtypes' types as nameless bytes, and objects as a pickle.
    return is_numpys_own(dtype) and not dtype.hasobject


def _write(path: Path, streams: Sequence[Stream], metadata: Mapping[str, str]) -> None:
    if len(streams) > 1:
        raise Unfit(f"it holds one tensor, not {len(streams):,}; choose one, or export to .npz")
    with path.open("wb") as file:
        write_array(file, streams[0])


TARGET = Target(_write, holds)
