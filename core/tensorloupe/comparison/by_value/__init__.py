"""Pairing by evidence: what the names have left over, or have paired wrongly."""
