"""Pairing the tensors of two snapshots, and judging their differences."""
