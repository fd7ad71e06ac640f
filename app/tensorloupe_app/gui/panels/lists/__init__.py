"""The tables beneath the plots."""
