"""The scan of one snapshot, and the rules that turn its figures into findings."""
