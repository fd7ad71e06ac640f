"""Writing HDF5. A slash in a name makes a group, and metadata becomes attributes of the root."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import h5py

from tensorloupe.formats.writers.target import Stream, Target, Unfit, is_numpys_own
from tensorloupe.tensor.dtypes import DType, dtype_name
from tensorloupe.tensor.regions import as_key


def _write(path: Path, streams: Sequence[Stream], metadata: Mapping[str, str]) -> None:
    # Through a Python file, a full disk is an ordinary OSError and no lock is asked for.
    with path.open("wb+") as raw, h5py.File(raw, "w", track_order=True) as file:
        file.attrs.update({key: value for key, value in metadata.items() if key})
        for stream in streams:
            is_text = dtype_name(stream.dtype) == "str"
            dtype = h5py.string_dtype() if is_text else stream.dtype
            try:
                dataset = file.create_dataset(stream.name, stream.shape, dtype)
                for region, values in stream.pieces():
                    dataset[as_key(region)] = values.astype(object) if is_text else values
            except (ValueError, TypeError) as error:
                raise Unfit(f"HDF5 refuses {stream.name!r} ({error})") from None


def _holds(dtype: DType) -> bool:
    return dtype_name(dtype) == "str" or (is_numpys_own(dtype) and dtype.kind not in "mM")


TARGET = Target(_write, _holds)
