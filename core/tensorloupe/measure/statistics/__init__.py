"""Figures about one tensor."""
