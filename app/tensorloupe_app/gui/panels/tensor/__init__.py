"""The views of the chosen tensor."""
