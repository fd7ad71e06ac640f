"""Table and tree widgets, and their Qt models."""
