"""A model's settings in one vocabulary, whichever file or format holds them."""
