"""What runs inside a watched program, whether an Inspector or the probe watches it."""
