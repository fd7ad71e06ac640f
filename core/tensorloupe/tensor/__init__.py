"""Types, storage, lazy arrays and snapshots: the vocabulary of every other layer."""
