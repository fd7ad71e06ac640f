"""The safetensors files that torch.distributed.checkpoint writes for Hugging Face, rank by rank."""

import json
from collections import defaultdict

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.ranks.assembly import Assembly
from tensorloupe.formats.ranks.layouts import UNCONSOLIDATED
from tensorloupe.system.errors import Error
from tensorloupe.tensor.pieces import Piece


def read(folder: Folder) -> Contents | None:
    found = [each for each in map(UNCONSOLIDATED.fullmatch, folder.files()) if each]
    files = {(int(each[1]) - 1, int(each[2])): each[0] for each in found}
    assembly = Assembly(folder, "PyTorch distributed, in safetensors")
    tensors = defaultdict(list)
    for (rank, _), part in assembly.read(files).items():
        try:
            places = json.loads(str(part.metadata["DCP_SHARDING_INFO"]))
            starts = {name: places[name]["saved_offsets"] for name in part.entries}
        except (LookupError, TypeError, ValueError, RecursionError):
            raise Error(f"{part.source} does not say where its pieces lie.") from None
        for name, entry in part.entries.items():
            start = limits.checked_shape(part.source, name, starts[name])
            if len(start) != len(entry.array.shape):
                raise Error(f"{part.source} is damaged: the place of {name!r} does not fit it.")
            tensors[name].append(Piece(f"rank {rank}", start, entry.array.shape, entry.array))
    ranks = 1 + max(rank for rank, _ in files)
    assembly.expect(ranks, (rank for rank, _ in files))
    for name, pieces in tensors.items():
        ends = (map(sum, zip(each.start, each.shape, strict=True)) for each in pieces)
        assembly.add(name, tuple(map(max, zip(*ends, strict=False))), pieces)
    message = (
        "These files do not record the whole shapes, nor the number of ranks. "
        f"If there were more than {ranks:,}, tensors end early."
    )
    assembly.contents.inform("choice", message)
    return assembly.finish(ranks)
