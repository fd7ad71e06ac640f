"""Orbax checkpoints: zarr arrays, in folders or in an OCDBT database, read by tensorstore."""
