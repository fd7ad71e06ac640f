"""Comparing two runs of a model: which values belong together, and where the runs part."""
