"""ExecuTorch's programs, and its files of tensors."""
