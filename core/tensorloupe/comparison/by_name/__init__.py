"""The first pairing, by rules and names. It reads next to no values."""
