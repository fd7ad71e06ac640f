"""Folds over chunks, on threads, with progress and cancelling."""
