"""A GGUF file, run by llama.cpp."""
