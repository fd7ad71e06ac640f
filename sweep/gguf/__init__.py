"""Every architecture that both transformers and llama.cpp's converter know."""
