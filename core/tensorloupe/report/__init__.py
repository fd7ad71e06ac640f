"""Results as JSON, text and CSV."""
