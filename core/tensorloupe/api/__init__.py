"""The public faces over the rest of the library."""
