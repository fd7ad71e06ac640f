"""Checkpoints inside a tar archive, a gzip file, or both."""

from tensorloupe.formats.tarred.reading import read

__all__ = ["read"]
