"""Results as strict JSON. Every field here is a promise to other programs."""
