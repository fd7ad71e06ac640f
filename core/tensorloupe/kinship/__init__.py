"""Several models side by side: how they relate to a base, and to each other."""
