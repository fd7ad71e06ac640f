"""Where a session gets its sheets: fixed sources, a process now, checkpoints, or series."""
