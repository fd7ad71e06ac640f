"""A model whose components each have a folder: diffusers, and sentence-transformers."""

import re
from dataclasses import replace

from tensorloupe.formats.common.configs import add_configs, add_json
from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.common.documents import read_json
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.discovery.choice import read_folder, sources_in
from tensorloupe.system.errors import Error
from tensorloupe.tensor.names import natural_key

PIPELINE_INDEX = "model_index.json"

_MODULE_LIST = "modules.json"
_MODULE = re.compile(r"[0-9]+_[A-Z]\w*")


def read_components(folder: Folder) -> Contents | None:
    """Every component under its folder's name, or None if the folder holds no weights.

    Weights in the folder itself keep their names, unless it is a pipeline's.
    """
    if folder.has(PIPELINE_INDEX):
        contents = Contents(folder.name, "")
        add_json(contents, folder, PIPELINE_INDEX, "pipeline")
        _add_components(contents, folder, _pipeline_components(folder))
        if contents.entries:
            contents.format = f"diffusers pipeline, {contents.format}"
            contents.others += sources_in(folder)  # The same weights, as single files.
            return contents
        contents.refuse_if_all_is_lost()
    own = read_folder(folder)
    if not folder.has(_MODULE_LIST):
        return own
    contents = own or Contents(folder.name, "")
    modules = sorted(filter(_MODULE.fullmatch, folder.folders()), key=natural_key)
    _add_components(contents, folder, modules)
    contents.refuse_if_all_is_lost()
    return contents if contents.entries else own


def _pipeline_components(folder: Folder) -> list[str]:
    present = folder.folders()
    with folder.peek(PIPELINE_INDEX) as storage:
        return [name for name in read_json(storage) if name in present]


def _add_components(contents: Contents, folder: Folder, names: list[str]) -> None:
    """A component that cannot be read is damage, and hides no other."""
    formats = [contents.format]
    for name in names:
        inner = folder.below(name)
        try:
            part = read_folder(inner)
        except Error as error:
            contents.damage.append(str(error))
            continue
        if part is None:
            part = Contents(inner.name, "")
            if inner.has("config.json") and not _MODULE.fullmatch(name):
                part.inform("component", f"{inner.name} holds a config, but no weights.")
        add_configs(part, inner)
        add_json(part, inner, "scheduler_config.json", "config")
        _add_under(contents, name, part)
        formats.append(part.format.partition(",")[0])
    contents.format = formats[0] or " and ".join(dict.fromkeys(filter(None, formats)))


def _add_under(contents: Contents, prefix: str, part: Contents) -> None:
    for name, entry in part.entries.items():
        contents.add_entry(f"{prefix}.{name}", entry)
    for key, value in part.metadata.items():
        contents.describe(f"{prefix}.{key}", value)
    for finding in part.all_findings():
        tensors = tuple(f"{prefix}.{name}" for name in finding.tensors)
        contents.findings.append(replace(finding, tensors=tensors))
    contents.damage += part.damage
    contents.traits |= part.traits
    contents.taken += [f"{prefix}/{file}" for file in part.taken if part.others]
    contents.others += [f"{prefix}/{file}" for file in part.others]
