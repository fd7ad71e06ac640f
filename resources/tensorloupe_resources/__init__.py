"""Icons and the style sheet."""

from pathlib import Path


def resource(name: str) -> Path:
    return Path(__file__).with_name(name)
