"""Folds over chunks, on threads or on a cluster, with progress and cancelling."""
