"""The panels of figures over steps."""
