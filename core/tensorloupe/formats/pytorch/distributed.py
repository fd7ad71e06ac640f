"""Stand-ins for DTensor and ShardedTensor. A file has only what one rank held of them."""

from collections.abc import Sequence
from math import prod
from typing import Any

from tensorloupe.formats.common import limits
from tensorloupe.formats.common.mosaic import Mosaic, tile_of
from tensorloupe.formats.pickled.meanings import Resolver
from tensorloupe.formats.pickled.records import Record
from tensorloupe.tensor.arrays.lazy import LazyArray
from tensorloupe.tensor.pieces import Share
from tensorloupe.tensor.regions import Shape


def dtensor(attributes: dict[str, Record], lengths: object, resolve: Resolver) -> object:
    local = resolve(attributes["_local_tensor"])
    shape = limits.checked_shape(resolve.source, "a DTensor", resolve(lengths))
    spec = _fields(attributes["_spec"])
    if isinstance(local, LazyArray):
        if any("Partial" in placement.name for placement in spec["placements"]):
            resolve.notes[local] = "one rank's term of a DTensor, not yet reduced"
            resolve.shares[local] = Share(shape, None)
        elif local.shape != shape:
            resolve.notes[local] = f"one rank's shard of a DTensor of shape {list(shape)}"
            resolve.shares[local] = _share(spec, shape, local.shape, resolve)
    return local


def _fields(record: Record) -> dict[str, Any]:
    """An object with slots has two dicts of attributes, of which the first may be None."""
    states = record.state if isinstance(record.state, tuple) else (record.state,)
    return {k: v for each in states if isinstance(each, Record) for k, v in each.named().items()}


def _share(spec: dict[str, Any], whole: Shape, local: Shape, resolve: Resolver) -> Share:
    mesh = _fields(spec["mesh"])
    coordinates = mesh.get("_coordinate_on_dim")
    sizes = _mesh_sizes(mesh, resolve)
    steps = [(each.name.rpartition(".")[2], _fields(each)) for each in spec["placements"]]
    if not coordinates or not len(coordinates) == len(sizes) == len(steps):
        return Share(whole, None)
    start, lengths = [0] * len(whole), list(whole)
    # FSDP cuts what tensor parallelism has cut already, although it comes first in the mesh.
    for n in sorted(range(len(steps)), key=lambda n: steps[n][0] == "_StridedShard"):
        kind, fields = steps[n]
        if kind == "Replicate":
            continue
        axis = fields.get("dim")
        later = (sizes[m] for m in range(n + 1, len(steps)) if steps[m][1].get("dim") == axis)
        is_box = kind == "Shard" or fields.get("split_factor") == prod(later)
        if not is_box or type(axis) is not int or type(coordinates[n]) is not int:
            return Share(whole, None)
        each = -(-lengths[axis] // sizes[n])
        skipped = min(each * coordinates[n], lengths[axis])
        start[axis] += skipped
        lengths[axis] = min(each, lengths[axis] - skipped)
    fits = (tuple(lengths) == local or not prod(local)) and min(start, default=0) >= 0
    return Share(whole, tuple(start) if fits else None, prod(sizes))


def _mesh_sizes(mesh: dict[str, Any], resolve: Resolver) -> Sequence[int]:
    """Up to torch 2.9 a mesh is a tensor of ranks. Since then it is a layout."""
    if isinstance(ranks := resolve(mesh.get("mesh")), LazyArray):
        return ranks.shape
    layout = _fields(mesh["_layout"]) if isinstance(mesh.get("_layout"), Record) else {}
    axes = [_fields(axis).get("shape") for axis in layout.get("axes", ())] or layout.get(
        "shape", ()
    )
    sizes: list[Any] = [prod(each) if isinstance(each, list | tuple) else each for each in axes]
    return sizes if all(type(size) is int and size > 0 for size in sizes) else ()


def sharded_tensor(state: Sequence[Any], resolve: Resolver) -> object:
    """The whole tensor if this rank has all of it; else its shard, or the list of them."""
    about = _fields(state[1])
    whole = limits.checked_shape(resolve.source, "a ShardedTensor", resolve(about["size"]))
    places = (_fields(_fields(each)["placement"]) for each in about["shards_metadata"])
    ranks = 1 + max((p["_rank"] for p in places if type(p.get("_rank")) is int), default=0)
    shards = [_fields(each) for each in state[0]]
    parts = [resolve(each["tensor"]) for each in shards]
    offsets = (resolve(_fields(each["metadata"])["shard_offsets"]) for each in shards)
    starts = [limits.checked_shape(resolve.source, "a ShardedTensor", each) for each in offsets]
    tiles = [tile_of(start, part) for start, part in zip(starts, parts, strict=True)]
    is_plain = all(each.lies_in(whole) for each in tiles) and len({p.dtype for p in parts}) == 1
    if is_plain and sum(part.size for part in parts) == prod(whole):
        gap = f"{resolve.source} is damaged: the shards of a ShardedTensor overlap."
        return Mosaic(parts[0].dtype, whole, tiles, gap) if parts[1:] else parts[0]
    for start, part in zip(starts, parts, strict=True):
        resolve.notes[part] = f"one rank's shard of a ShardedTensor of shape {list(whole)}"
        resolve.shares[part] = Share(whole, start, ranks, len(parts) > 1)
    return parts[0] if len(parts) == 1 else parts
