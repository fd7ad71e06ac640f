"""A snapshot read as a model: what each tensor is, from headers and settings alone."""
