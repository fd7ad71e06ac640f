"""Adapters: which tensors they have, what their options mean, and the weights that they make."""
