"""Versions of a model that lie in folders of their own: training steps, and conversions."""

import re
from contextlib import suppress

from tensorloupe.formats.common.configs import add_adapter_config, add_configs
from tensorloupe.formats.common.contents import Contents
from tensorloupe.formats.common.diagnosis import text_of
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.discovery.candidates import find_candidates, has_only_training_state
from tensorloupe.formats.discovery.choice import sources_in
from tensorloupe.formats.discovery.pipelines import PIPELINE_INDEX, read_components
from tensorloupe.formats.discovery.tags import PRECISION, STEP_WORD
from tensorloupe.formats.ranks.layouts import layout_of
from tensorloupe.formats.readers import folder_reader_for
from tensorloupe.system.errors import Error
from tensorloupe.tensor.names import natural_key
from tensorloupe.tensor.text import listed

_STEP = re.compile(rf"(?i){STEP_WORD}{{0,2}}([0-9]{{1,18}})")
_OF_TRAINERS = ("actor", "pytorch_model", "pytorch_model_fsdp_0", "release")
"""Where verl, Accelerate and Megatron put the model."""
_CONVERSION = re.compile(rf"(?i)onnx|gguf|original|{PRECISION}")


def read_model(folder: Folder) -> tuple[Contents, str] | None:
    """The model in a folder, and the folder in it that holds its companions, or "".

    With no weights in the folder itself, that is its latest step, or else a conversion.
    """
    numbered = _steps(folder)
    steps = _readable_steps(folder)
    contents, home = None if steps and _is_wrapper(folder) else read_components(folder), ""
    if contents is not None and folder_reader_for(folder):
        add_configs(contents, folder)
        return contents, home
    conversions = [n for n in _conversions(folder) if holds_weights(folder.below(n))]
    is_inner = contents is None
    if contents is None:
        if not (inner := steps or conversions):
            return None
        name = outer = inner.pop(0)
        if inner is steps and _is_wrapper(below := folder.below(name)):
            name = "/".join([name, *_readable_steps(below)[:1]])
        if (contents := read_components(folder.below(name))) is None:
            return None
        for each in dict.fromkeys((name, outer)):
            add_configs(contents, folder.below(each))
        contents.taken = [f"{name}/{file}" for file in contents.taken] or [name]
        contents.others = [f"{name}/{file}" for file in contents.others]
        home = name if inner is steps else ""
        if home and (later := numbered[: numbered.index(outer)]):
            message = f"{folder.name} holds a later step that cannot be read: {listed(later)}."
            contents.inform("unreadable", message)
        if home and not (contents.home or folder.below(home).has("config.json")):
            around = home.rpartition("/")[0]
            home = around if folder.has(f"{around}/config.json".lstrip("/")) else home
    add_configs(contents, folder)
    add_adapter_config(contents, folder.below(home) if home else folder)
    contents.others += steps
    contents.others += [f"{n}/{file}" for n in conversions for file in sources_in(folder.below(n))]
    if contents.others or is_inner:
        contents.inform("choice", _choice(contents, latest=is_inner and bool(steps)))
    return contents, "/".join(filter(None, (home, contents.home)))


def holds_weights(folder: Folder) -> bool:
    with suppress(Error):
        marked = folder_reader_for(folder) or layout_of(folder) or folder.has(PIPELINE_INDEX)
        return bool(marked or find_candidates(folder))
    return False


def _readable_steps(folder: Folder) -> list[str]:
    return [name for name in _steps(folder) if holds_weights(folder.below(name))]


def _is_wrapper(folder: Folder) -> bool:
    """A trainer's checkpoint may have only its random states beside the folder of its ranks."""
    marked = folder_reader_for(folder) or layout_of(folder) or folder.has(PIPELINE_INDEX)
    return not marked and has_only_training_state(folder)


def _steps(folder: Folder) -> list[str]:
    """The latest first."""
    steps = [(int(step[1]), step[0]) for n in folder.folders() if (step := _STEP.fullmatch(n))]
    named = [name for name in (*_tag_of(folder), *_OF_TRAINERS) if name in folder.folders()]
    return [name for _, name in sorted(steps, reverse=True)] or named[:1]


def _tag_of(folder: Folder) -> list[str]:
    """DeepSpeed calls a step what its user likes, and notes that in `latest`."""
    if "latest" in folder.files():
        with suppress(Error), folder.peek("latest") as storage:
            return [text_of(storage.read(0, min(storage.size, 256))).strip()]
    return []


def _conversions(folder: Folder) -> list[str]:
    """Those with the most bits first, as far as their names tell."""

    def bits(name: str) -> int:
        number = re.search("[0-9]{1,2}", name)
        return int(number[0]) if number else 64

    names = sorted(filter(_CONVERSION.fullmatch, folder.folders()), key=natural_key)
    return sorted(names, key=bits, reverse=True)


def _choice(contents: Contents, *, latest: bool) -> str:
    taken = (listed(contents.taken) or "the pipeline") + (", the latest step" if latest else "")
    others = f"; the folder also holds {listed(contents.others)}" if contents.others else ""
    return f"Opened {taken}{others}."
