"""A model's tokenizer, from GGUF's metadata or from the files beside the weights."""
