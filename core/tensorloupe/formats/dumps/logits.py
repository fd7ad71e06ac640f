"""What llama.cpp's `--save-logits` writes: bare float32 values, and the tokens beside them."""

import numpy as np

from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.trace.names import place_of
from tensorloupe.system.errors import Ambiguous, Error
from tensorloupe.tensor.arrays.strided import stored
from tensorloupe.tensor.calls import Call, Pass, Port, Trace
from tensorloupe.tensor.encodings import plain
from tensorloupe.tensor.snapshot import Entry
from tensorloupe.tensor.text import listed


def read_folder(folder: Folder, tokens: list[str]) -> Contents:
    files = [file.removesuffix("-tokens.bin") + ".bin" for file in tokens]
    if len(files) > 1:
        told = f"{folder.name} holds the outputs of {len(files):,} runs; choose one of them: "
        raise Ambiguous(f"{told}{listed(files)}.", files)
    return read(files[0], folder)


def read(file: str, folder: Folder) -> Contents:
    stem = file.removesuffix(".bin").removesuffix("-tokens")
    contents = Contents(folder.open(f"{stem}.bin").name, "llama.cpp logits")

    def port(slot: str, ending: str, dtype: str, outer: tuple[int, ...]) -> Port:
        storage = folder.open(stem + ending)
        if not storage.size or storage.size % 4:
            raise Error(f"{storage.name} is cut off: it has {storage.size:,} bytes, 4 to a value.")
        array = stored(storage, 0, plain(np.dtype(dtype)), (*outer, storage.size // 4))
        name = f"{place_of(0, 'forward', '')}/{slot}"
        contents.add_entry(name, Entry(array, storage.name))
        return Port(slot, name)

    ids = port("input_ids", "-tokens.bin", "<i4", (1,))
    # Logits are the last token's. Nothing tells whether embeddings are pooled.
    slot, outer = ("embeddings", ()) if stem.endswith("-embeddings") else ("logits", (1, 1))
    call = Call("", "Model", None, (ids,), (port(slot, ".bin", "<f4", outer),))
    runtime = "llama.cpp" if stem.startswith("llamacpp") else "torch"
    contents.trace = Trace((Pass(0, "forward", (call,)),), runtime=runtime)
    return contents
