"""Bytes by range, from files, memory and remote places; and writing a file whole."""
