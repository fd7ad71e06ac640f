"""The page of a run: its tensors over its steps."""
