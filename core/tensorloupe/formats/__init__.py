"""Readers that turn bytes into snapshots."""
