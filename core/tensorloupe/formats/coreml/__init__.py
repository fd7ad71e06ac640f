"""Core ML packages and models."""
