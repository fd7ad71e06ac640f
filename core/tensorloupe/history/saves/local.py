"""One saved checkpoint on disk: whether it has changed, where its model is, the step it stores."""

import os
import re
from collections.abc import Callable, Hashable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeAlias

from tensorloupe.formats.common.documents import read_json
from tensorloupe.formats.common.folder import Folder
from tensorloupe.formats.discovery.candidates import find_candidates, has_only_training_state
from tensorloupe.formats.discovery.local_folder import LocalFolder
from tensorloupe.formats.discovery.pipelines import PIPELINE_INDEX
from tensorloupe.formats.ranks.layouts import joins
from tensorloupe.formats.readers import folder_reader_for
from tensorloupe.history.saves.step_names import Name
from tensorloupe.history.saves.trainer_log import STATE_FILE
from tensorloupe.storage.source import Source
from tensorloupe.system.errors import Error
from tensorloupe.tensor.names import natural_key, split_name
from tensorloupe.tensor.snapshot import Snapshot

Opener: TypeAlias = Callable[[Source], Snapshot]

STEP_KEYS = (
    *("global_step", "global_steps", "step", "steps", "iteration", "iter_num", "iter"),
    *("num_updates", "epoch"),
)
"""In order of preference."""

_STATE = re.compile(
    r"(?i)(?<![a-z])(opt|optim|optimizers?|scheduler|scaler|rng|random_states|args|sampler)"
    r"(?![a-z0-9]|-[0-9.]+[mb])"
    r"|\.evidence-[0-9]+$"  # The probe's, beside a recording.
)
_WITH_MODEL = re.compile(r"(?i)model_optim_rng|[-_](and|with)[-_]")
_RANK = re.compile(r"(?i)rank[-_]?[0-9]")
_DEPTH = 2
_MOST_INNER = 16


@dataclass(frozen=True, slots=True)
class Save:
    label: str
    path: Path
    name: Name
    prefix: str = ""
    """The subtree to take."""
    shards: tuple[Path, ...] = ()
    is_root: bool = False
    """It is named as the one model of its folder, whose other files then describe it."""
    base: Source | None = field(default=None, kw_only=True)
    """What it is merged into, if it is an adapter."""

    @property
    def place(self) -> str:
        """For messages."""
        return self.location.place

    @property
    def location(self) -> Source:
        """The file or the folder itself, in which the model may lie deeper."""
        return self._source_at(self.path)

    def _source_at(self, path: Path) -> Source:
        own = Source("path", str(path), self.prefix)
        return self.base.plus(own) if self.base else own

    @property
    def is_searched(self) -> bool:
        """Whether it may be looked through for runs."""
        return os.path.isdir(self.path)  # noqa: PTH112

    def folder(self) -> Folder:
        if os.path.isfile(self.path):  # noqa: PTH113
            raise self._lone_file()
        return LocalFolder(self.path)

    def _lone_file(self) -> Error:
        return Error(f"{self.place} is one file; a history needs a run's folder, or several files.")

    def inner(
        self,
        folder: Folder,
        file: str,
        name: Name,
        shards: tuple[str, ...] = (),
        is_root: bool = False,
    ) -> "Save":
        """What lies in its `folder`."""
        paths = tuple(self.path / shard for shard in shards)
        return Save(file, self.path / file, name, self.prefix, paths, is_root, base=self.base)

    def holds_model(self) -> bool:
        with suppress(Error):
            return not os.path.isdir(self.path) or model_in(self.folder()) is not None  # noqa: PTH112
        return False

    def stamp(self) -> Hashable:
        """Differs once any of its files has. None if it is gone."""
        if not os.path.lexists(self.path):
            return None
        paths = [self.path, *self.shards]
        if os.path.isdir(self.path):  # noqa: PTH112  Path.is_dir raises some of the system's errors.
            paths = [Path(at, file) for at, _, files in os.walk(self.path) for file in files]
        marks = []
        for path in paths:
            with suppress(OSError):
                status = path.stat()
                marks.append((str(path), status.st_ino, status.st_size, status.st_mtime_ns))
        return hash(frozenset(marks))

    def source(self) -> Source:
        """What opens its model. Raises `Error` for a folder that holds none yet."""
        if not os.path.isdir(self.path):  # noqa: PTH112
            return self.location
        if (found := model_in(self.folder())) is None:
            raise Error(f"{self.path} holds no weights; it may still be being written.")
        return self._source_at(self.path / found)

    def _home(self) -> Folder:
        return LocalFolder(self.path.parent if self.is_root else self.path)

    def stored_steps(self, opener: Opener) -> dict[str, int]:
        """The counters in it or beside it that may be its step. Raises `Error`."""
        with closing(opener(self.source().whole())) as snapshot:
            values: dict[str, object] = {k: v for k, v in snapshot.metadata.items() if _is_step(k)}
            for key, entry in snapshot.entries.items():
                if entry.array.size == 1 and _is_step(key):
                    values[key] = entry.array.value_at((0,) * len(entry.array.shape))
        with suppress(Error), self._home().peek(STATE_FILE) as state:
            values["global_step"] = read_json(state).get("global_step")
        digits = {key: re.fullmatch(r"([0-9]{1,15})(\.0)?", str(v)) for key, v in values.items()}
        keys = sorted(digits, key=lambda key: (STEP_KEYS.index(split_name(key)[-1]), len(key)))
        return {key: int(found[1]) for key in keys if (found := digits[key])}


def is_training_state(stem: str) -> bool:
    """Whether the name is of what is saved beside a model to resume its training."""
    return _STATE.search(stem) is not None and not _WITH_MODEL.search(stem)


def is_one_rank(source: Source, path: Path) -> bool:
    """Whether `source` is one of several ranks that the folder `path` holds."""
    inner = source.address.removeprefix(str(path))
    if source.kind != "path" or not _RANK.search(inner):
        return False
    name = re.sub("[0-9]+", "#", Path(inner).parts[1])
    return sum(re.sub("[0-9]+", "#", other.name) == name for other in path.iterdir()) > 1


def model_in(folder: Folder, depth: int = _DEPTH) -> str | None:
    """What in it holds the model, as verl's `actor` does, or "" for the folder itself."""
    if folder_reader_for(folder) or folder.has(PIPELINE_INDEX) or joins(folder):
        return ""
    candidates = find_candidates(folder)
    inner = [n for n in folder.folders() if not (n.startswith(".") or is_training_state(n))]
    inner.sort(key=lambda name: ("ema" in name.lower(), natural_key(name)))
    models = [candidate for candidate in candidates if not is_training_state(candidate.stem)]
    if models and not ("actor" in inner and has_only_training_state(folder)):
        is_split = all(_RANK.search(model.stem) for model in models)
        is_crowded = len(models) == 1 < len(candidates) and models[0].opens_whole
        return models[0].file if is_split or is_crowded else ""
    for name in inner[:_MOST_INNER] if depth else ():
        if (found := model_in(folder.below(name), depth - 1)) is not None:
            return f"{name}/{found}".rstrip("/")
    return None


def _is_step(key: str) -> bool:
    parts = split_name(key)
    return parts[-1] in STEP_KEYS and len(parts) <= 2 and parts[0] not in ("config", "args")
