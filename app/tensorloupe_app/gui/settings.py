"""What the window remembers between runs: layout, theme, sources, tabs, thresholds and cluster."""

import json
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar, get_origin, get_type_hints

from platformdirs import user_config_path
from PySide6.QtCore import QByteArray, QSettings

from tensorloupe.checks.thresholds import KINDS, Thresholds
from tensorloupe.system.errors import Error
from tensorloupe_app.gui.kit.theme import SCHEMES, Scheme

FORMAT_VERSION = 1
_MOST_RECENT = 12
_LAST_SECOND = 3e10


def settings_path() -> Path | None:
    """None for a user who has no home, as in some containers."""
    with suppress(RuntimeError):
        return user_config_path("tensorloupe", appauthor=False) / "settings.ini"
    return None


class Work(NamedTuple):
    """One source, or several compared."""

    sources: list[str]
    at: float = 0.0
    """When it was opened, in seconds since 1970. 0 if that is not known."""


class Tab(NamedTuple):
    owner: str
    """The window that has or had it."""
    kind: str
    sources: list[str]
    select: str
    rules: str
    """As a rule file has them."""
    infer: bool
    is_front: bool
    key: str
    view: str
    is_decoded: bool


_Record = TypeVar("_Record", Work, Tab)


class Settings:
    """An INI file, which several windows may share. With no path, nothing is read or kept."""

    def __init__(self, path: Path | None) -> None:
        self._file = QSettings(str(path), QSettings.Format.IniFormat) if path else None
        self.folder = Path(path).parent if path else None
        self._unsaved: dict[str, object] = {}

    @property
    def scheme(self) -> Scheme:
        stored = self._get("theme")
        return next((scheme for scheme in SCHEMES if scheme == stored), "system")

    @scheme.setter
    def scheme(self, scheme: Scheme) -> None:
        self._set("theme", scheme)

    @property
    def recent(self) -> list[str]:
        return self._texts("recent")

    def remember(self, source: str) -> None:
        others = (known for known in self.recent if known != source)
        self._set("recent", [source, *others][:_MOST_RECENT])

    def forget_recent(self) -> None:
        self._set("recent", "")
        self._set("work/recent", "")

    @property
    def works(self) -> list[Work]:
        """The latest first, then the recent sources that none of them has."""
        works = [w for w in self._records("work/recent", Work) if 0 <= w.at < _LAST_SECOND]
        known = {source for work in works for source in work.sources}
        return [*works, *(Work([each]) for each in self.recent if each not in known)]

    def remember_work(self, sources: list[str]) -> None:
        others = (work for work in self._records("work/recent", Work) if work.sources != sources)
        self._set_records("work/recent", [Work(sources, time.time()), *others][:_MOST_RECENT])

    @property
    def tabs(self) -> list[Tab]:
        return self._records("work/tabs", Tab)

    @tabs.setter
    def tabs(self, tabs: list[Tab]) -> None:
        self._set_records("work/tabs", tabs)

    @property
    def by_execution(self) -> bool:
        """Whether trees follow the order of execution."""
        return self._get("order") == "execution"

    @by_execution.setter
    def by_execution(self, follows: bool) -> None:
        self._set("order", "execution" if follows else "name")

    @property
    def thresholds(self) -> Thresholds:
        """An item that this version does not understand is left at its default."""
        values: dict[str, float] = {}
        for item in self._texts("findings/thresholds"):
            name, _, value = item.partition("=")
            with suppress(Error):
                values |= Thresholds.of({name: value}).changed
        return Thresholds.of(values, KINDS.keys() & self._texts("findings/ignored"))

    @thresholds.setter
    def thresholds(self, thresholds: Thresholds) -> None:
        changed = [f"{name}={value!r}" for name, value in thresholds.changed.items()]
        self._set("findings/thresholds", changed or "")
        self._set("findings/ignored", sorted(thresholds.ignored) or "")

    @property
    def scheduler(self) -> str:
        """The address of a Dask scheduler, or nothing."""
        return ",".join(self._texts("cluster/scheduler"))

    @scheduler.setter
    def scheduler(self, address: str) -> None:
        self._set("cluster/scheduler", address)

    def layout(self, name: str) -> QByteArray:
        stored = self._get(f"layout/{name}")
        return stored if isinstance(stored, QByteArray) else QByteArray()

    def set_layout(self, name: str, state: QByteArray) -> None:
        self._set(f"layout/{name}", state)

    def _records(self, key: str, kind: type[_Record]) -> list[_Record]:
        """Those that are whole."""
        found: list[_Record] = []
        types = {name: get_origin(each) or each for name, each in get_type_hints(kind).items()}
        for item in self._texts(key):
            with suppress(ValueError, LookupError, TypeError):
                record = kind(**{name: json.loads(item)[name] for name in types})
                fits = all(map(isinstance, record, types.values()))
                if fits and record.sources and all(isinstance(s, str) for s in record.sources):
                    found.append(record)
        return found

    def _set_records(self, key: str, records: list[_Record]) -> None:
        self._set(key, [json.dumps(each._asdict()) for each in records] or "")

    def _texts(self, key: str) -> list[str]:
        stored = self._get(key)  # INI gives a list of one item back as that item.
        items = stored if isinstance(stored, list) else [stored]
        return [item for item in items if item and isinstance(item, str)]

    def _get(self, key: str) -> object:
        if self._file is None:
            return self._unsaved.get(key)
        self._file.sync()
        return self._file.value(key)

    def _set(self, key: str, value: object) -> None:
        if self._file is None:
            self._unsaved[key] = value
            return
        if not self._file.contains("format"):
            self._file.setValue("format", FORMAT_VERSION)
        self._file.setValue(key, value)
        self._file.sync()
