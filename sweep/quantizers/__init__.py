"""A tiny model through each quantizer, and tensorloupe held against the libraries."""
