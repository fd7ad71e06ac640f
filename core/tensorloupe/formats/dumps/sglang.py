"""SGLang's two dumps: a file for each value, with tags in its name, or a file for each pass."""

from collections.abc import Mapping

from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.dumps.values import Values
from tensorloupe.tensor.names import natural_key

_FORMAT = "SGLang dump"
_HOOKED = "non_intrusive__"


def read_values(folder: Folder, files: list[str]) -> Contents:
    values = Values(folder.name, _FORMAT, "SGLang")
    tags = {file: _tags(file) for file in files}
    first, *others = sorted({_number(own, "rank") for own in tags.values()})
    if others:
        message = (
            f"{folder.name} holds the values of {len(others) + 1:,} ranks, of which those of rank "
            f"{first} are read. What is split among them is only that rank's share."
        )
        values.contents.inform("left_out", message)
    chosen = [file for file in files if _number(tags[file], "rank") == first]
    steps = sorted({_step(tags[file]) for file in chosen})
    passes = {step: number for number, step in enumerate(steps)}
    folder.expect(chosen)
    for file in sorted(chosen, key=lambda file: _number(tags[file], "dump_index")):
        own = tags[file]
        module = own.get("name", "")
        if "layer_id" in own and not module.startswith(_HOOKED):
            module = f"layers.{own['layer_id']}.{module}"
        module = module.removeprefix(_HOOKED).removesuffix(".output")
        for name, entry in values.read(folder, file).items():
            if not name.startswith("meta."):
                rest = name.removeprefix("value") if name.startswith("value") else ""
                values.add(passes[_step(own)], module + rest, entry)
    return values.finish()


def read_passes(folder: Folder, files: list[str]) -> Contents:
    values = Values(folder.name, _FORMAT, "SGLang")
    for number, file in enumerate(sorted(files, key=natural_key)):
        values.add_all(number, "", values.read(folder, file))
    return values.finish()


def _tags(file: str) -> dict[str, str]:
    pairs = (tag.partition("=") for tag in file.removesuffix(".pt").split("___"))
    return {key: value for key, _, value in pairs}


def _step(tags: Mapping[str, str]) -> int:
    return _number(tags, "step" if "step" in tags else "forward_pass_id")


def _number(tags: Mapping[str, str], key: str) -> int:
    return int(text) if (text := tags.get(key, "")).isdecimal() else 0
