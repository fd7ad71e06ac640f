"""Dialogs. Each asks one thing, and leaves the acting to its caller."""
