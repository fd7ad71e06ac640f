"""Figures about two tensors of one shape."""
