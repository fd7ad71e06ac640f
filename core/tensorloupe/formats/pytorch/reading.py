"""PyTorch's zip: `data.pkl`, and a member under `data/` for each storage."""

import sys

from tensorloupe.formats.contents import Contents
from tensorloupe.formats.diagnosis import listed
from tensorloupe.formats.pickled.browsing import browse
from tensorloupe.formats.pickled.machine import load
from tensorloupe.formats.pytorch.tensors import Storages, torch_meanings
from tensorloupe.formats.zipped.archive import Archive
from tensorloupe.tensor.errors import Error

_LONE_NAME = "tensor"
"""The same for every file, so that two of them pair."""


def read(archive: Archive) -> Contents:
    root = _root(archive)
    swapped = _byte_order(archive, root) != sys.byteorder
    scripted = f"{root}constants.pkl" in archive.names
    contents = Contents(archive.name, "TorchScript" if scripted else "PyTorch")

    def add(part: str, prefix: str) -> None:
        storages = Storages(lambda key: archive.member(f"{root}{part}/{key}"), swapped, contents)
        pickled, _ = load(archive.member(f"{root}{part}.pkl"))
        browse(pickled, contents, torch_meanings(storages), prefix=prefix, lone_name=_LONE_NAME)

    add("data", "")
    if scripted:
        add("constants", "constants")
    if (count := len(set(contents.damage))) > 1:
        contents.damage = [f"{contents.damage[0][:-1]} (and {count - 1:,} more like it)."]
    del contents.damage[1:]
    return contents


def _root(archive: Archive) -> str:
    """The folder in the zip, which is named after the file as it was first saved."""
    roots = [n.removesuffix("data.pkl") for n in archive.names if f"/{n}".endswith("/data.pkl")]
    depth = min(root.count("/") for root in roots)
    roots = [root for root in roots if root.count("/") == depth]
    if len(roots) > 1:
        raise Error(
            f"{archive.name} holds several checkpoints, in {listed(roots)}; unpack it first."
        )
    return roots[0]


def _byte_order(archive: Archive, root: str) -> str:
    if f"{root}byteorder" not in archive.names:
        return "little"
    member = archive.member(f"{root}byteorder")
    order = member.read(0, min(member.size, 16)).decode("latin-1")
    if order not in ("little", "big"):
        raise Error(f"{archive.name} is damaged: it gives its byte order as {order!r}.")
    return order
