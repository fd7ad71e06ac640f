"""Writing safetensors."""

import json
from collections.abc import Mapping, Sequence
from math import prod
from pathlib import Path

import numpy as np

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.type_codes import DTYPES
from tensorloupe.formats.writers.target import Stream, Target, Unfit, bytes_of

_CODES = {name: code for code, name in DTYPES.items()} | {"float4_e2m1fn": "F4"}
_METADATA = "__metadata__"


def _write(path: Path, streams: Sequence[Stream], metadata: Mapping[str, str]) -> None:
    # With the widest types first, every tensor is aligned.
    stored = sorted(streams, key=lambda stream: -stream.dtype.itemsize)
    header = _header(streams, stored, metadata)
    with path.open("wb") as file:
        file.write(len(header).to_bytes(8, "little") + header)
        for stream in stored:
            for _, values in stream.pieces():
                data = bytes_of(values)
                if _is_four_bits(stream):
                    codes = np.frombuffer(data, np.uint8) & 15
                    data = bytes_of(codes[0::2] | codes[1::2] << 4)
                file.write(data)


def _is_four_bits(stream: Stream) -> bool:
    return _CODES[stream.dtype.name] == "F4"


def _header(
    streams: Sequence[Stream], stored: Sequence[Stream], metadata: Mapping[str, str]
) -> bytes:
    offsets, end = {}, 0
    for stream in stored:
        if stream.name == _METADATA:
            raise Unfit(f"the format keeps the name {_METADATA!r} for itself")
        size = prod(stream.shape) * stream.dtype.itemsize
        if _is_four_bits(stream):
            if not stream.shape or stream.shape[-1] % 2:
                raise Unfit(f"the 4-bit rows of {stream.name!r} end in half a byte; cast them")
            size //= 2
        offsets[stream.name] = end, end + size
        end += size
    fields: dict[str, object] = {_METADATA: dict(metadata)} if metadata else {}
    for stream in streams:
        code, span = _CODES[stream.dtype.name], offsets[stream.name]
        fields[stream.name] = {"dtype": code, "shape": stream.shape, "data_offsets": span}
    header = json.dumps(fields, ensure_ascii=False, separators=(",", ":")).encode()
    if len(header) > limits.HEADER_BYTES:
        raise Unfit(f"its header would pass the format's limit of {limits.HEADER_BYTES:,} bytes")
    return header + b" " * (-len(header) % 8)


TARGET = Target(_write, lambda dtype: dtype.name in _CODES)
