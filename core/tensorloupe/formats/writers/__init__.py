"""Writing tensors: a module for each format, with a `TARGET`."""
