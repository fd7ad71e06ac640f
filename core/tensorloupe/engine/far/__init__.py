"""Folds that run where their files are."""
