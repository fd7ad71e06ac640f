"""The state behind a page: what is open, what is chosen, and what is being read."""
