"""Finding the model in a folder: its shards, versions, components and ranks."""
