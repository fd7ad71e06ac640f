"""Checkpoints that have a file for each rank, opened as the one model."""
