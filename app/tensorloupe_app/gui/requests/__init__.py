"""Frozen requests and their frozen answers. All of this code runs on the worker."""
