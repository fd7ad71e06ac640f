"""From a run's folder, or a list of checkpoints, to numbered steps."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import NoReturn

from tensorloupe.formats.discovery.candidates import find_candidates, has_usual_name
from tensorloupe.formats.discovery.local_folder import LocalFolder
from tensorloupe.formats.discovery.pipelines import PIPELINE_INDEX
from tensorloupe.formats.dumps.signs import is_dump
from tensorloupe.formats.local import models_below
from tensorloupe.formats.readers import folder_reader_for
from tensorloupe.history.saves.local import Save, is_training_state, model_in
from tensorloupe.history.saves.order import (
    Steps,
    Stored,
    by_stored_step,
    is_average,
    numbered,
    place,
    place_by_order,
)
from tensorloupe.history.saves.step_names import read_name, without_suffix
from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Disconnected, Error, Unavailable
from tensorloupe.tensor.names import natural_key
from tensorloupe.tensor.text import listed

_TEMPORARY = re.compile(
    r"(?i)^\.|~$|(?<![a-z])tmp(?![a-z])|^temp[-_.]|[._](temp|part|partial|incomplete|lock|bak|old)$"
)
_NO_CHECKPOINT = re.compile(
    r"(?i)(?<!index|ights)\.json$|\.(jsonl|txt|log|csv|ya?ml|md|png)$|tfevents"
)
_MODEL = re.compile(r"model|weights|param|checkpoint|ckpt|^((global|step|epoch|iter)s?|[# ])+$")
_VARIANT = re.compile(r"(?<![a-z])([it]?q|int|nf|w|r) #|# (bits?|bpw)(?![a-z])")
"""A number that tells variants of a model apart, as in `q4_0` or `4bit`, is no step."""
_LEVELS_TO_SEARCH = 3
_FOLDERS_TO_SEARCH = 100


class NoSteps(Error):
    """A folder holds no checkpoints of a run, or none yet."""


def is_run(path: Path) -> bool:
    """Whether the names in a folder are those of two or more steps. No checkpoint is opened."""
    return _is_run(Save("", path, read_name("")))


def _is_run(run: Save) -> bool:
    if not run.is_searched:
        return False
    try:
        saves = _saves_in(run)
        if is_dump(run.folder().files()):
            return False
        if len(family := _best_family(saves)) > 1:
            # Accelerate saves a second and third model beside the first as model_1 and model_2.
            return family[0].name.is_worded or not any(save.is_root for save in saves)
    except Disconnected:
        raise
    except Error:
        pass
    return False


def opens_as_run(source: Source) -> bool:
    """Whether a folder is a run or, on disk, has no model of its own and one run further down."""
    if source.is_url:
        return _is_run(_given(source))
    if source.kind != "path" or source.prefix or not os.path.isdir(source.address):  # noqa: PTH112
        return False
    if is_run(path := source.path):
        return True
    with suppress(Error):
        # A model's folder in the Hub's cache opens as its snapshot.
        if model_in(LocalFolder(path), depth=0) is None and not LocalFolder(path).has("snapshots"):
            run = _run_below(_given(source))
            models = (path / name for name in models_below(LocalFolder(path)))
            # Beside other models, the user chooses.
            return run is not None and all(each.is_relative_to(run.path) for each in models)
    return False


def give_steps(sources: Sequence[Source], stored: Stored) -> bool:
    """Whether the names or the contents of two or more of them tell their steps."""
    try:
        steps = locate(sources, stored)
    except Unavailable:
        raise
    except Error:
        return False
    if any(len(each) > 1 and each[0].name.is_worded for each in _families(steps.saves.values())):
        return True
    told = (save for number, save in steps.saves.items() if number not in steps.guessed)
    return sum(not _VARIANT.search(save.name.family) or bool(stored(save)) for save in told) > 1


def locate(sources: Sequence[Source], stored: Stored) -> Steps:
    if not sources:
        raise Error("A history needs a run's folder, or two or more checkpoints.")
    given = [_given(source) for source in dict.fromkeys(sources)]
    if len(given) == 1:
        return _in_folder(given[0], stored)
    runs = [save for save in given if _is_run(save)]
    others = [save for save in given if save not in runs]
    if runs and not any(run.name.is_worded for run in runs) and _is_series(_best_family(others)):
        return _in_list(others, stored)  # Such as the folder of samples that `run/*` brings.
    if len(runs) == 1:
        steps = _in_folder(runs[0], stored)
        known = {save.path.absolute() for save in steps.saves.values()} | {runs[0].path.absolute()}
        others = [save for save in others if save.path.absolute() not in known]
        steps.notes = [n for n in steps.notes if not any(s.path.name in n for s in others)]
        early = given[: given.index(runs[0])]
        place_by_order(steps, place(steps, others, stored), early)
        return steps
    if runs:
        names = listed([run.label for run in runs])
        raise Error(f"{names} are separate runs; choose one, or list their checkpoints.")
    return _in_list(given, stored)


def _given(source: Source) -> Save:
    if source.merged:
        base, adapter = source.merged
        if adapter.is_url:
            raise Error(f"A history merges only adapters that are on disk, unlike {adapter}.")
        return replace(_given(adapter), label=str(source), prefix=source.prefix, base=base)
    if source.is_url:
        from tensorloupe.history.saves.remote import RemoteSave

        return RemoteSave.of(source)
    path = source.path
    name = read_name(without_suffix(path.name))
    return Save(str(source), path, name, source.prefix, is_root=has_usual_name(path.name))


def _saves_in(run: Save) -> list[Save]:
    folder = run.folder()
    if folder_reader_for(folder):
        return []
    saves = [
        run.inner(
            folder,
            found.file,
            read_name(without_suffix(found.plain_name)),
            found.shards,
            is_root=has_usual_name(found.plain_name),
        )
        for found in find_candidates(folder)
        if not is_training_state(found.stem)
    ]
    has_components = folder.has(PIPELINE_INDEX) or folder.has("modules.json")
    for name in sorted(folder.folders(), key=natural_key):
        save = run.inner(folder, name, read_name(name))
        if not is_training_state(name) and (save.name.is_worded or not has_components):
            saves.append(save)
    return [save for save in saves if not _TEMPORARY.search(save.label)]


def _families(saves: Iterable[Save]) -> list[list[Save]]:
    families = defaultdict(list)
    for save in saves:
        if save.name.fields:
            families[save.name.family, len(save.name.fields)].append(save)
    return list(families.values())


def _best_family(saves: Sequence[Save]) -> list[Save]:
    """The numbered saves that are most likely the model's, and not its average's or samples."""

    def likelihood(family: list[Save]) -> tuple[bool, bool, bool, int]:
        is_model = _MODEL.search(family[0].name.family) is not None
        return len(family) > 1, not is_average(family[0]), is_model, len(family)

    ranked = sorted(_families(saves), key=likelihood, reverse=True)
    return next((family for family in ranked if any(s.holds_model() for s in family)), [])


def _in_folder(run: Save, stored: Stored) -> Steps:
    saves = _saves_in(run)
    family = _best_family(saves)
    if len(family) < 2 and not any(save.name.is_worded for save in family):
        loose = [save for save in saves if save.holds_model()]
        if len(loose) > 1 and (steps := by_stored_step(loose, stored)):
            return steps
        if inner := _run_below(run):
            return _in_folder(inner, stored)
        if len(loose) > 1 or not family:
            return by_stored_step(loose, stored) or _refuse(run.place, loose)
    steps = numbered(family)
    taken = {save.path for save in family}
    rest = [save for save in saves if save.path not in taken and save.holds_model()]
    series = {save.path for other in _families(rest) if len(other) > 1 for save in other}
    steps.leave_out([s for s in rest if s.path in series], f"not named like {family[-1].label}")
    singles = [save for save in rest if save.path not in series]
    why = "its step is not known. To have it last, give its path after the folder's"
    steps.leave_out(place(steps, singles, stored), why)
    return steps


def _refuse(path: str, loose: Sequence[Save]) -> NoReturn:
    if len(loose) < 2:
        example = "such as checkpoint-500 or step_500.pt"
        raise NoSteps(f"{path} holds no checkpoints of a run, {example}.")
    names = listed([save.label for save in loose])
    raise NoSteps(f"Nothing tells the steps of {path}; give them in order: {names}.")


def _run_below(top: Save) -> Save | None:
    """The one run in a folder further down, such as Lightning's `version_0/checkpoints`."""
    level = [top] if top.is_searched else []
    for _ in range(_LEVELS_TO_SEARCH):
        inner: list[Save] = []
        for parent in level:
            with suppress(Error):
                folder = parent.folder()
                names = (name for name in folder.folders() if name[0] != ".")
                inner += (parent.inner(folder, name, read_name(name)) for name in names)
        level = inner[:_FOLDERS_TO_SEARCH]
        if len(runs := list(filter(_is_run, level))) > 1:
            found = listed([str(run.path.relative_to(top.path)) for run in runs])
            raise Error(f"{top.place} holds {len(runs):,} runs; choose one of them: {found}.")
        if runs:
            return runs[0]
    return None


def _in_list(given: Sequence[Save], stored: Stored) -> Steps:
    """A shell's `run/*` brings logs and optimizers too, and sorts 1000 before 200."""
    strays = {save.label for save in given if _is_stray(save)}
    saves = [save for save in given if save.label not in strays]
    if len(saves) < 2:
        saves, strays = list(given), set()
    saves = _named_by_what_differs(saves)
    family = max(_families(saves), key=len, default=[])
    is_alone = sum(len(other) > 1 for other in _families(saves)) == 1
    if _is_series(family) and is_alone and 2 * len(family) >= len(saves):
        steps, labels = numbered(family), {save.label for save in family}
        rest = place(steps, [s for s in saves if s.label not in labels], stored)
        early = [s for s in saves[: saves.index(family[0])] if not s.is_root]
        place_by_order(steps, rest, early)
    else:
        inside = by_stored_step(saves, stored)
        if inside and len(inside.saves) == len(saves):
            steps = inside
        else:
            steps = Steps(dict(enumerate(saves, 1)), set(range(1, len(saves) + 1)))
            steps.notes.append("The names give no steps, so they count from 1 in the order given.")
    steps.leave_out([save for save in given if save.label in strays], "not a model's checkpoint")
    return steps


def _is_series(family: Sequence[Save]) -> bool:
    return len({(save.name.fields, save.name.revision) for save in family}) == len(family) > 1


def _is_stray(save: Save) -> bool:
    name = save.path.name
    if _TEMPORARY.search(name) or _NO_CHECKPOINT.search(name) or is_training_state(name):
        return os.path.lexists(save.path) and name != ".."
    return not save.name.fields and not save.holds_model()


def _named_by_what_differs(saves: Sequence[Save]) -> list[Save]:
    """In `run/checkpoint-500/model.pt`, the step and the label are in the folder's name."""
    parts = [save.path.absolute().parts for save in saves]
    folders = zip(*(own[:-1] for own in parts), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, folders)))
    named = []
    for save, own in zip(saves, parts, strict=True):
        stems = [*own[shared:-1], without_suffix(own[-1])]
        names = [read_name(stem) for stem in reversed(stems)]
        same_file = len({other[-1] for other in (parts[0], parts[-1], own)}) == 1
        numbered = [name for name in names[same_file and len(names) > 1 :] if name.fields]
        name = next((n for n in numbered if n.is_worded), numbered[0] if numbered else names[0])
        named.append(replace(save, label="/".join(own[shared:]) + save.location.suffix, name=name))
    return named
