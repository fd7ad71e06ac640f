"""What a page knows, as rows of figures. No widget, so that the worker can build them."""
