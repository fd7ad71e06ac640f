"""Stored traces: safetensors files whose metadata lists the calls."""
