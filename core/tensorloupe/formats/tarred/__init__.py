"""Checkpoints inside a tar archive, a gzip file, or both."""
