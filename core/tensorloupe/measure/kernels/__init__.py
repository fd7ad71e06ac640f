"""The compiled loops, and what feeds them. Most modules here import numba."""
