"""Watching a torch module train. torch is never imported: the program brought it."""
