"""Snapshots over steps, and the rules about a run."""
