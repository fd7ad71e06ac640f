"""Tensors inside a running program: the Inspector, the training probe, and attaching to them."""
