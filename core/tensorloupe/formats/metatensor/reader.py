"""A metatensor file: one block, or a map, whose blocks are named by their keys."""

import re
from dataclasses import replace

from tensorloupe.formats import npz
from tensorloupe.formats.common import limits
from tensorloupe.formats.common.contents import Contents, joined, surviving
from tensorloupe.formats.common.documents import flattened, read_json
from tensorloupe.formats.metatensor.blocks import LONE_NAME
from tensorloupe.formats.metatensor.members import read_labels, read_values
from tensorloupe.formats.zipped.archive import Archive
from tensorloupe.system.errors import Error
from tensorloupe.tensor.labels import AxisLabels, spelled
from tensorloupe.tensor.regions import Shape
from tensorloupe.tensor.snapshot import Entry
from tensorloupe.tensor.text import listed

KEY_VALUES = 2**24
"""The numbers in all keys of a map, which are read on opening."""

_PART = re.compile(
    r"(?P<block>blocks/[0-9]+/|)(?P<gradient>(?:gradients/[^/]*/)*)"
    r"(?:values|samples|properties|components/[0-9]+)\.npy"
)


def read(archive: Archive) -> Contents:
    is_map = "values.npy" not in archive.names
    parts = [part for name in archive.names if (part := _PART.fullmatch(name))]
    others = set(archive.names) - {part[0] for part in parts} - {"keys.npy" if is_map else ""}
    names: dict[str, str] = {}
    # Other arrays, or labels that are none, make it an .npz that happens to use these names.
    if not any(name.endswith(".npy") for name in others):
        with surviving([]):
            names = _named_by_keys(archive) if is_map else _named_alone(archive)
    if not names or any(part["block"] not in names for part in parts):
        return npz.read(archive)

    contents = Contents(archive.name, "metatensor map" if is_map else "metatensor block")
    gradients: dict[str, dict[str, None]] = {block: {} for block in names}
    for part in parts:
        gradients[part["block"]][part["gradient"]] = None
    if missing := [names[block] for block in names if not gradients[block]]:
        contents.damage.append(
            f"{archive.name} lacks {len(missing):,} of its {len(names):,} blocks, "
            f"starting with {missing[0]!r}."
        )
    for block, name in names.items():
        _add_block(contents, archive, block, name, sorted(gradients[block]))
    contents.refuse_if_all_is_lost()

    if "info.json" in others:
        with surviving(contents.damage):
            contents.metadata.update(flattened(read_json(archive.member("info.json"))))
    if left_out := sorted(others - {"info.json"}):
        contents.inform("left_out", f"{archive.name} also holds other files: {listed(left_out)}.")
    return contents


def _named_alone(archive: Archive) -> dict[str, str]:
    for member in ("samples.npy", "properties.npy"):
        read_labels(archive, member)
    return {"": LONE_NAME}


def _named_by_keys(archive: Archive) -> dict[str, str]:
    """For each block's folder in the archive, a name such as `o3_lambda=1,center_type=6`."""
    keys = read_labels(archive, "keys.npy")
    limits.check(archive.name, keys.length, limits.TENSORS, "blocks")
    limits.check(archive.name, keys.values.size, KEY_VALUES, "numbers in its keys")
    limits.check(archive.name, sum(map(len, keys.names)), limits.NAME_LENGTH, "letters in a key")
    return {
        f"blocks/{at}/": spelled(keys.names, key.tolist())
        for at, key in enumerate(keys.values.values())
    }


def _add_block(
    contents: Contents, archive: Archive, block: str, name: str, gradients: list[str]
) -> None:
    """`gradients` are folders within the block's, each after its parent; "" is the block itself."""
    labels: dict[str, tuple[AxisLabels, ...]] = {}
    for gradient in gradients:
        steps = gradient.split("/")[:-1]
        limits.check(archive.name, len(steps) // 2, limits.NESTING, "levels of nesting")
        parent = labels.get("".join(f"{step}/" for step in steps[:-2]), ())
        with surviving(contents.damage):
            values, damage = read_values(archive, f"{block}{gradient}values.npy")
            contents.damage += damage
            if parent or not gradient:
                with surviving(contents.damage):
                    labels[gradient] = _labels_of(archive, block + gradient, values.shape, parent)
            entry = Entry(values, archive.name, labels=labels.get(gradient, ()))
            contents.add_entry(joined(name, f"{gradient}values", "/"), entry)


def _labels_of(
    archive: Archive, folder: str, shape: Shape, parent: tuple[AxisLabels, ...]
) -> tuple[AxisLabels, ...]:
    """A gradient has its parent's properties."""
    samples = read_labels(archive, f"{folder}samples.npy")
    labels = (
        replace(samples, parent=parent[0]) if parent else samples,
        *(read_labels(archive, f"{folder}components/{at}.npy") for at in range(len(shape) - 2)),
        parent[-1] if parent else read_labels(archive, f"{folder}properties.npy"),
    )
    if tuple(axis.length for axis in labels) != shape or (parent and not samples.names):
        raise Error(f"{archive.name} is damaged: the labels of '{folder}values.npy' do not fit it.")
    return labels
