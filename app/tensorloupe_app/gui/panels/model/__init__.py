"""The views of a whole model: roles, heads, experts, channels and depth."""
