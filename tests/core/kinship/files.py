"""Small GGUF files for surveys."""

import struct

import gguf
import numpy as np

Q = gguf.GGMLQuantizationType


def written(path, tensors, kinds=None):
    """In one type, or in a type for each name."""
    writer = gguf.GGUFWriter(path, "plain")
    for name, values in tensors.items():
        kind = kinds[name] if isinstance(kinds, dict) else kinds
        is_coded = kind and values.ndim == 2
        coded = gguf.quantize(values, kind) if is_coded else values
        writer.add_tensor(name, coded, raw_dtype=kind if is_coded else None)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def unevenly_quantized(folder):
    """A model, three quantizations, and its importance matrix.

    In one layer, a huge column that nothing feeds makes the blocks coarse.
    """
    names = [f"blk.{n}.ffn_up.weight" for n in range(2)]
    values = np.random.default_rng(0).normal(size=(2, 16, 32)).astype("f4")
    values[1, :, 0] = 30
    importance = np.where(np.arange(32), 1, 0).astype("<f4").tobytes()
    told = (struct.pack("<I19sII", 19, name.encode(), 1, 32) + importance for name in names)
    (folder / "uneven.dat").write_bytes(struct.pack("<I", 2) + b"".join(told))
    base, kinds = dict(zip(names, values, strict=True)), (None, Q.Q4_0, Q.Q4_1, Q.Q5_0)
    files = [written(folder / f"uneven{n}.gguf", base, kind) for n, kind in enumerate(kinds)]
    return [*files, folder / "uneven.dat"]
