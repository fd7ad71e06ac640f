"""The user's own rules about pairing, and the file that keeps them."""
