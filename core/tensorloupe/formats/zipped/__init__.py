"""Zip archives, whose members are read by range."""
