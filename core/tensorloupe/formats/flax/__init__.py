"""Flax's msgpack files: nested maps whose leaves are arrays and plain values."""

from tensorloupe.formats.flax.reading import read

__all__ = ["read"]
