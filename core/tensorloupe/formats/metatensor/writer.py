"""Writing a block as metatensor's own reader wants it."""

import zipfile
from pathlib import Path
from typing import IO

from tensorloupe.formats.metatensor.blocks import LabelledBlock
from tensorloupe.formats.readers import is_metatensor
from tensorloupe.system.errors import Error
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.dtypes import dtype_name
from tensorloupe.tensor.labels import AxisLabels
from tensorloupe.tensor.regions import Shape

_TYPES = {"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"}
_RUN_VALUES = 1024 * 1024
_MAGIC = b"\x93NUMPY\x02\x00"
_HEADER_ALIGNMENT = 64


def is_metatensor_file(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return is_metatensor(archive.namelist())
    except zipfile.BadZipFile:
        return False


def write_block(file: IO[bytes], block: LabelledBlock) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        _write_parts(archive, "", block)


def _write_parts(archive: zipfile.ZipFile, folder: str, block: LabelledBlock) -> None:
    values = block.values
    if (code := values.dtype.str[1:]) not in _TYPES:
        raise Error(
            f"metatensor's files cannot hold {dtype_name(values.dtype)} values; "
            "cast them first, for example to float32."
        )
    # metatensor refuses the | that numpy writes for types of one byte.
    _write_array(archive, f"{folder}values.npy", f"<{code}", values.shape, values)
    samples, *components, properties = block.labels
    _write_labels(archive, f"{folder}samples.npy", samples)
    for at, component in enumerate(components):
        _write_labels(archive, f"{folder}components/{at}.npy", component)
    if not folder:
        _write_labels(archive, "properties.npy", properties)
    for parameter, gradient in block.gradients.items():
        _write_parts(archive, f"{folder}gradients/{parameter}/", gradient)


def _write_labels(archive: zipfile.ZipFile, member: str, labels: AxisLabels) -> None:
    fields = [(name, "<i4") for name in labels.names]
    _write_array(archive, member, fields, (labels.length,), labels.values)


def _write_array(
    archive: zipfile.ZipFile, member: str, description: object, shape: Shape, array: LazyArray
) -> None:
    text = repr({"descr": description, "fortran_order": False, "shape": shape}).encode()
    text += b" " * (-(len(_MAGIC) + 4 + len(text) + 1) % _HEADER_ALIGNMENT) + b"\n"
    header = _MAGIC + len(text).to_bytes(4, "little") + text
    info = zipfile.ZipInfo(member)
    info.file_size = len(header) + array.size * array.dtype.itemsize  # Decides on zip64.
    little = array.dtype.newbyteorder("<")
    with archive.open(info, "w") as stream:
        stream.write(header)
        for start in range(0, array.size, _RUN_VALUES):
            run = array.run(start, min(start + _RUN_VALUES, array.size))
            stream.write(run.astype(little, copy=False).tobytes())
