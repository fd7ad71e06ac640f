"""metatensor: labelled blocks, and maps of them, as a zip of .npy files."""
