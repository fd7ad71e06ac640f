"""Adapters, held against the merges of PEFT and diffusers."""
