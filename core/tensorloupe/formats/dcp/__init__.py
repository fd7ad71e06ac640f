"""torch.distributed.checkpoint: a `.metadata` pickle, and the `.distcp` files of the ranks."""
