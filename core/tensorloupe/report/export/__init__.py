"""Exporting tensors to another file."""
