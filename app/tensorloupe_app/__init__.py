"""The tensorloupe window and command line. Nothing in this package is public API."""
