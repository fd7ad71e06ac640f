"""What llama.cpp's converter makes of a model: which tensor each weight becomes, and how."""
