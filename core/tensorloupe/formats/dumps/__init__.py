"""The activations that other tools dump, each read as a trace."""
