"""The worker, and everything that it can be asked to do."""
