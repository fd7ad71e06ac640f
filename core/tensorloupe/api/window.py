"""`view`: the one place where the library reaches for the application."""

from tensorloupe.api.sources import SourceLike


def view(a: SourceLike, b: SourceLike | None = None) -> None:
    """Open the window on one source, or on the comparison of two.

    Blocks until the window closes, unless a Qt event loop already runs. Raises
    `tensorloupe.Error` if no window can be shown here.
    """
    from tensorloupe_app.launch import show_window

    show_window([a] if b is None else [a, b])
