"""Flax's msgpack files: nested maps whose leaves are arrays and plain values."""
