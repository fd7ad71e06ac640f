"""A watched process as the window reads it: its connection, its parts, copies of its values."""
