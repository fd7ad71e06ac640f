"""Holding what tensorloupe knows about models against the libraries that define it."""
