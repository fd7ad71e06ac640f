"""Icons, the style sheet, and the parts of the HTML report."""

from pathlib import Path


def resource(name: str) -> Path:
    return Path(__file__).with_name(name)
