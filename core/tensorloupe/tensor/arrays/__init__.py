"""Lazy arrays: a dtype, a shape, and values that are read only when a region is asked for."""
