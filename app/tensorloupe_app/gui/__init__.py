"""The window. Its thread paints; everything that reads or computes is a request to the worker."""
