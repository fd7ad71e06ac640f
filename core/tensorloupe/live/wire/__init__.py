"""How a viewer finds a running process, and reads from it."""
