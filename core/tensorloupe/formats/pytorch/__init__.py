"""PyTorch checkpoints, without PyTorch."""
