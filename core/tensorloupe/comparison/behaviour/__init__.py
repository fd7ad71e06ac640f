"""What decides a model's answers besides its weights: tokenizer, chat template and settings."""
