"""The window's colours, light and dark."""

from dataclasses import asdict, dataclass
from functools import cache
from string import Template
from typing import Literal, get_args

from PySide6.QtCore import Qt
from PySide6.QtGui import QColor, QGuiApplication, QPalette
from PySide6.QtWidgets import QApplication, QWidget

from tensorloupe.report.view.ramps import ON_DARK, ON_LIGHT, Ramps
from tensorloupe_resources import resource

APPLICATION_NAME = "tensorloupe"

Scheme = Literal["system", "light", "dark"]
SCHEMES: tuple[Scheme, ...] = get_args(Scheme)

Tone = Literal["text", "muted", "accent", "critical", "warning", "added", "removed"]

SIDE_COLOURS = {"A": "side_a", "B": "side_b"}


@dataclass(frozen=True, eq=False)
class Theme:
    window: str
    base: str
    stripe: str
    border: str
    selection: str
    notice: str
    text: str
    muted: str
    accent: str
    critical: str
    warning: str
    added: str
    removed: str
    side_a: str
    side_b: str
    nan: str
    positive_inf: str
    negative_inf: str
    ramps: Ramps

    def colour(self, name: str, alpha: int = 255) -> QColor:
        return _colour(getattr(self, name), alpha)


@cache
def _colour(code: str, alpha: int) -> QColor:
    colour = QColor(code)
    colour.setAlpha(alpha)
    return colour


LIGHT = Theme(
    window="#f4f5f7",
    base="#ffffff",
    stripe="#f8f9fb",
    border="#d6dae1",
    selection="#d9e6ff",
    notice="#fff3d1",
    text="#1c2230",
    muted="#626c7e",
    accent="#2563d9",
    critical="#c81e3a",
    warning="#9a6200",
    added="#17784a",
    removed="#8a4bc2",
    side_a="#2b6fd6",
    side_b="#e0701a",
    nan="#e800d0",
    positive_inf="#f0c400",
    negative_inf="#00b36b",
    ramps=ON_LIGHT,
)
DARK = Theme(
    window="#1f2229",
    base="#16181d",
    stripe="#1a1d23",
    border="#353a46",
    selection="#29406a",
    notice="#453a17",
    text="#e0e4eb",
    muted="#929bab",
    accent="#72a4ff",
    critical="#ff7585",
    warning="#e8b44c",
    added="#58cf94",
    removed="#c39af0",
    side_a="#64a2ff",
    side_b="#ffa057",
    nan="#ff3df0",
    positive_inf="#fff030",
    negative_inf="#2dff9a",
    ramps=ON_DARK,
)


def theme_for(scheme: Scheme) -> Theme:
    if scheme == "system":
        is_dark = QGuiApplication.styleHints().colorScheme() == Qt.ColorScheme.Dark
        return DARK if is_dark else LIGHT
    return DARK if scheme == "dark" else LIGHT


def theme_of(widget: QWidget) -> Theme:
    theme = widget.window().property("theme")
    return DARK if theme == "dark" else LIGHT


def apply_theme(window: QWidget, theme: Theme) -> None:
    """When `view()` runs inside another application, that one's own look is left alone."""
    role = QPalette.ColorRole
    palette = QPalette(theme.colour("window"), theme.colour("window"))
    for roles, name in (
        ((role.WindowText, role.Text, role.ButtonText, role.HighlightedText), "text"),
        ((role.ToolTipText,), "text"),
        ((role.Base, role.ToolTipBase, role.Button), "base"),
        ((role.AlternateBase,), "stripe"),
        ((role.Highlight,), "selection"),
        ((role.PlaceholderText,), "muted"),
        ((role.Link, role.Accent), "accent"),
    ):
        for each in roles:
            palette.setColor(each, theme.colour(name))
    for each in (role.WindowText, role.Text, role.ButtonText):
        palette.setColor(QPalette.ColorGroup.Disabled, each, theme.colour("muted", 150))
    if QGuiApplication.applicationName() == APPLICATION_NAME:
        QApplication.setPalette(palette)
    window.setProperty("theme", "dark" if theme is DARK else "light")
    window.setPalette(palette)
    sheet = Template(resource("style.qss").read_text(encoding="utf-8"))
    tick = str(resource("tick.svg")).replace("\\", "/")
    window.setStyleSheet(sheet.safe_substitute(asdict(theme), tick=tick))
