"""PyTorch's zip: `data.pkl`, and a member under `data/` for each storage."""

from tensorloupe.formats.common.contents import Contents, surviving
from tensorloupe.formats.pickled.machine import load
from tensorloupe.formats.pytorch.listing import Listing
from tensorloupe.formats.zipped.archive import Archive
from tensorloupe.system.errors import Error
from tensorloupe.tensor.text import listed


def read(archive: Archive) -> Contents:
    root = _root(archive)
    scripted = f"{root}constants.pkl" in archive.names
    listing = Listing(Contents(archive.name, "TorchScript" if scripted else "PyTorch"))
    add_saved(archive, listing)
    if scripted:
        with surviving(listing.contents.damage):
            _add(archive, listing, root, "constants", "constants")
    return listing.finish()


def add_saved(archive: Archive, listing: Listing, prefix: str = "") -> None:
    """List the object that `torch.save` wrote."""
    _add(archive, listing, _root(archive), "data", prefix)


def _add(archive: Archive, listing: Listing, root: str, part: str, prefix: str) -> None:
    pickled, _ = load(archive.member(f"{root}{part}.pkl"), 0, listing.mentions)
    listing.add(
        pickled,
        lambda key: archive.member(f"{root}{part}/{key}"),
        byte_order=byte_order(archive, root),
        prefix=prefix,
    )


def _root(archive: Archive) -> str:
    """The folder in the zip, which is named after the file as it was first saved."""
    roots = [n.removesuffix("data.pkl") for n in archive.names if f"/{n}".endswith("/data.pkl")]
    if not roots:
        raise Error(f"{archive.name} is damaged: it lacks the member 'data.pkl'.")
    depth = min(root.count("/") for root in roots)
    roots = [root for root in roots if root.count("/") == depth]
    if len(roots) > 1:
        raise Error(
            f"{archive.name} holds several checkpoints, in {listed(roots)}; unpack it first."
        )
    return roots[0]


def byte_order(archive: Archive, root: str) -> str:
    try:
        member = archive.member(f"{root}byteorder")
    except Error:  # Files from before torch 2.1 do not say, and a cut-off one may not.
        return "little"
    order = member.read(0, min(member.size, 16)).decode("latin-1")
    if order not in ("little", "big"):
        raise Error(f"{archive.name} is damaged: it gives its byte order as {order!r}.")
    return order
