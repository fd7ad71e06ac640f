"""What the window remembers between runs: layout, theme, sources, thresholds and cluster."""

from contextlib import suppress
from pathlib import Path

from platformdirs import user_config_path
from PySide6.QtCore import QByteArray, QSettings

from tensorloupe.checks.thresholds import KINDS, Thresholds
from tensorloupe.system.errors import Error
from tensorloupe_app.gui.kit.theme import SCHEMES, Scheme

FORMAT_VERSION = 1
_MOST_RECENT = 12


def settings_path() -> Path | None:
    """None for a user who has no home, as in some containers."""
    with suppress(RuntimeError):
        return user_config_path("tensorloupe", appauthor=False) / "settings.ini"
    return None


class Settings:
    """An INI file, which several windows may share. With no path, nothing is read or kept."""

    def __init__(self, path: Path | None) -> None:
        self._file = QSettings(str(path), QSettings.Format.IniFormat) if path else None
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
